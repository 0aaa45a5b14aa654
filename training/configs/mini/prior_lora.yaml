steps: 1750
draft_steps: 1330
batch_size: 6
learning_rate: 6.0e-4
weight_decay: 0.05
rank: 16
first_block: 3
sources:
  - {location: data/train/mono, only_sources: [nyu_v2], weight: 0.52}
  - {location: data/rendered, weight: 0.33}
  - {location: data/train/mono, only_sources: [kitti2015, kitti_depth, kitti_object], weight: 0.06}
  - {location: data/train/stereo, kind: stereo, only_sources: [kitti2015, kitti_depth], weight: 0.04}
  - location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2003, middlebury2005, middlebury2006, middlebury2014]
    weight: 0.05
