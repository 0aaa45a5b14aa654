# The prior of `large`. docs/mini.md says how the run that made the bundled weights differed.
backbone: {size: large, repo_id: facebook/dinov2-large, revision: 47b73eefe95e8d44ec3623f8890bd894b6ea2d6c}
neck_widths: [96, 192, 384, 384]
fusion_width: 128
lora_rank: 10
lora_first_block: 4
max_train_steps: 4102
train_batch_size: 12
learning_rate: 1.2e-3
lora_learning_rate: 4.0e-4
weight_decay: 0.05
patch_counts: [700, 1036, 1036, 1400]
input_patches: 1369
dataloader_num_workers: 12
sources:
  - {location: data/rendered, plain_sky: 0.3, weight: 0.64}
  - {location: data/train/mono, only_sources: [nyu_v2], outlines: misplaced, weight: 0.28}
  - {location: data/train/mono, only_sources: [kitti2015, kitti_depth, kitti_object], outlines: sparse, weight: 0.02}
  - {location: data/train/stereo, kind: stereo, only_sources: [kitti2015, kitti_depth], outlines: sparse, weight: 0.01}
  - location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2003, middlebury2005, middlebury2006, middlebury2014]
    weight: 0.05
