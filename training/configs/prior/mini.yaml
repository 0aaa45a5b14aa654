# The prior of `mini`. docs/mini.md says how the run that made the bundled weights differed.
backbone: {size: small, repo_id: facebook/dinov2-small, revision: ed25f3a31f01632728cabb09d1542f84ab7b0056}
initial_head: apdepth/weights/mini-0.2/prior
lora_rank: 48
max_train_steps: 6237
train_batch_size: 32
learning_rate: 1.0e-3
lora_learning_rate: 4.0e-4
weight_decay: 0.05
patch_counts: [540, 900, 900, 1300]
input_patches: 900
dataloader_num_workers: 12
sources:
  - {location: data/model_labeled, weight: 0.53}
  - {location: data/rendered, plain_sky: 0.3, weight: 0.27}
  - {location: data/train/mono, only_sources: [nyu_v2], outlines: misplaced, weight: 0.16}
  - {location: data/train/mono, only_sources: [kitti2015, kitti_depth, kitti_object], outlines: sparse, weight: 0.013}
  - {location: data/train/stereo, kind: stereo, only_sources: [kitti2015, kitti_depth], outlines: sparse, weight: 0.007}
  - location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2003, middlebury2005, middlebury2006, middlebury2014]
    weight: 0.02
