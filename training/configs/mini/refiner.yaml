# mini's last stage: its U-Net and decoder learn to sharpen the prior. docs/mini.md describes the stages before it.
output_dir: output/mini/refined
pretrained_model_name_or_path: output/mini/start

train_sets:
  - {location: data/rendered, probability: 0.85}
  - {location: data/train/mono, only_sources: [nyu_v2], probability: 0.15}
random_flip: false
crop_size: [128, 160]
checked_samples: 50
latent_cache_dir: output/mini/latents

max_train_steps: 3000
train_batch_size: 4
learning_rate: 2.0e-3
lr_warmup_steps: 50
lr_final_ratio: 0.05
max_grad_norm: 1
decoder_start_step: 1500
decoder_learning_rate: 3.0e-4

loss_ramp: [1000, 2000]
loss_weights:
  latent_mse: [1, 0.5]
  pixel_l1: 1
  gradient_loss: 4
  sdwt_loss: [0, 1]
  far_loss: 0.2

checkpointing_steps: 250
checkpoints_total_limit: 2
report_to: tensorboard
