# The bundled model's last stage: a low rate, and more real pairs.
extends: mini_detailed.yaml
output_dir: output/stereo/mini_polish
pretrained_model_name_or_path: output/stereo/mini_detailed
train_sets:
  - {location: data/rendered_pairs, probability: 0.35}
  - {location: data/train/stereo, only_sources: [kitti2015, kitti_depth], probability: 0.13}
  - {location: data/train/stereo, only_sources: [middlebury2014], probability: 0.22}
  - location: data/train/stereo
    only_sources: [middlebury2006, middlebury2005, middlebury2003, middlebury2001]
    probability: 0.3
crop_size: [160, 416]
seed: 4
max_train_steps: 1600
train_batch_size: 3
learning_rate: 0.0002
mixed_precision: "no"
dataloader_num_workers: 0
