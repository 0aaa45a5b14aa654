# mini-0.2's second stage: measured disparity beside the rendered scenes. See docs/mini.md.
extends: mini_rendered.yaml
output_dir: output/stereo/mini
pretrained_model_name_or_path: output/stereo/mini_rendered
train_sets:
  - {location: data/rendered_stereo, probability: 0.3}
  - {location: data/train/stereo, only_sources: [kitti2015, kitti_depth], probability: 0.3}
  - {location: data/train/stereo, only_sources: [middlebury2014], probability: 0.15}
  - location: data/train/stereo
    only_sources: [middlebury2006, middlebury2005, middlebury2003, middlebury2001]
    probability: 0.25
seed: 1
max_train_steps: 2700
learning_rate: 0.002
