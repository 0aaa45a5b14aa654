# mini-0.2's first stage: new weights, on rendered scenes alone. See docs/mini.md.
output_dir: output/stereo/mini_rendered
architecture: {model_type: apdepth_mini_stereo}
train_sets:
  - location: data/rendered_stereo
objective: {name: labels}

crop_size: [128, 320]
zoom: [0.7, 1.2]
augmentation: {mismatch: 0.4, offset: 0.5}
augundo: # Its color operations only.
  brightness: [0.7, 1.3]
  contrast: [0.6, 1.3]
  hue: [-0.3, 0.3]
  saturation: [0.2, 1.6]
  color_probability: 0.3
  blur_probability: 0.1
  blur_sigma: [0.3, 1.2]
  noise_probability: 0.3
  noise: 0.01
  noisy_views: both
  mirror_probability: 0
  shift_probability: 0

max_train_steps: 1500
train_batch_size: 3
optimizer: muon
learning_rate: 0.003
lr_warmup_steps: 30
lr_scheduler: warmup_stable_decay
max_grad_norm: 1
mixed_precision: bf16
checkpoints_total_limit: 2
