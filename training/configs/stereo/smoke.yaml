# Tries the trainer in seconds, on made-up pairs and a tiny new model. Pass --output_dir.
architecture:
  model_type: apdepth_mini_stereo
  max_disparity: 30
  feature_width: 8
  matching_width: 8
  context_width: 8
  volume_widths: [8]
train_sets:
  - {location: toy, split: train}
validation_sets:
  - {location: toy, split: validation, name: toy}
objective: {name: stereo}
crop_size: [32, 96]
augundo: {}

max_train_steps: 30
train_batch_size: 2
learning_rate: 0.003
lr_warmup_steps: 2
lr_scheduler: warmup_stable_decay
checkpointing_steps: 10
