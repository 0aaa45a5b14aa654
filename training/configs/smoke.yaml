# Every phase and every loss term, on a tiny random model and drawn scenes. It needs no download and learns nothing.
output_dir: output/smoke
pretrained_model_name_or_path: tiny-random

train_sets:
  - {location: toy-scenes, split: train, probability: 0.75}
  - {location: toy-scenes, split: train, probability: 0.25, size: [35, 75]}
validation_sets:
  - {name: toy, location: toy-scenes, split: val}

max_train_steps: 8
train_batch_size: 2
effective_batch_size: 4
learning_rate: 1e-3
lr_warmup_steps: 1
lr_final_ratio: 0.1
max_grad_norm: 1
gradient_checkpointing: true

loss_ramp: [2, 6]
loss_weights:
  latent_mse: [1, 0.5]
  pixel_l1: [1, 0.25]
  gradient_loss: [0.5, 0.1]
  sdwt_loss: [0, 1]
  latent_freq_loss: [0, 0.2]
  far_loss: 0.5
  alignment_loss: [1, 0]
decoder_start_step: 3
decoder_learning_rate: 1e-4

checkpointing_steps: 2
validation_steps: 4
