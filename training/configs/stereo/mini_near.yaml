# mini-0.2's last and longest stage: more scenes, wider crops, and near objects before a distant background.
extends: mini.yaml
output_dir: output/stereo/mini_near
pretrained_model_name_or_path: output/stereo/mini
train_sets:
  - {location: data/rendered_stereo, probability: 0.15}
  - {location: data/rendered_stereo_more, probability: 0.25}
  - {location: data/train/stereo, only_sources: [kitti2015, kitti_depth], probability: 0.2}
  - {location: data/train/stereo, only_sources: [middlebury2014], probability: 0.15}
  - location: data/train/stereo
    only_sources: [middlebury2006, middlebury2005, middlebury2003, middlebury2001]
    probability: 0.25
crop_size: [128, 448]
zoom: [0.6, 1.3]
augmentation: {paste: 0.25}
seed: 2
max_train_steps: 8500
train_batch_size: 2
learning_rate: 0.0015
