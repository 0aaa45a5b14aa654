# The head of the prior, on the frozen backbone.
steps: 3400
draft_steps: 2800
batch_size: 8
learning_rate: 1.5e-3
weight_decay: 0.1
input_patches: 540
sources:
  - {location: data/train/mono, only_sources: [nyu_v2], views: 3, weight: 0.48}
  - {location: data/rendered, weight: 0.33}
  - {location: data/train/mono, only_sources: [kitti2015, kitti_depth, kitti_object], views: 4, weight: 0.07}
  - {location: data/train/stereo, kind: stereo, only_sources: [kitti2015, kitti_depth], views: 6, weight: 0.05}
  - location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2003, middlebury2005, middlebury2006, middlebury2014]
    views: 6
    weight: 0.07
