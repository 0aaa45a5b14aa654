# The bundled model's main stage, for a GPU: thin things, plain walls, and gray and noisy views.
extends: mini_near.yaml
output_dir: output/stereo/mini_detailed
pretrained_model_name_or_path: mini-0.2
train_sets:
  - {location: data/rendered_pairs, probability: 0.7}
  - {location: data/train/stereo, only_sources: [kitti2015, kitti_depth], probability: 0.13}
  - {location: data/train/stereo, only_sources: [middlebury2014], probability: 0.06}
  - location: data/train/stereo
    only_sources: [middlebury2006, middlebury2005, middlebury2003, middlebury2001]
    probability: 0.11
crop_size: [192, 480]
zoom: [0.7, 1.4]
augundo: {saturation: [0.01, 1.6], color_probability: 0.5, noise_probability: 0.5}
seed: 3
max_train_steps: 5300
train_batch_size: 16
learning_rate: 0.002
checked_samples: 0
checkpointing_steps: 500
dataloader_num_workers: 9
