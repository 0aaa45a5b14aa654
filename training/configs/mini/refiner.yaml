# mini's last stage: its U-Net learns to sharpen the prior. docs/mini.md describes the stages before it.
output_dir: output/mini/refined
pretrained_model_name_or_path: output/mini/start

train_sets:
  # Scenes that the prior has not seen, so that its errors on them are realistic.
  - {location: data/rendered_unseen, probability: 0.93}
  - {location: data/train/mono, only_sources: [middlebury2014], probability: 0.07}
random_flip: false
crop_size: [160, 192]
checked_samples: 50
latent_cache_dir: output/mini/latents

max_train_steps: 4500
train_batch_size: 3
optimizer: muon
learning_rate: 3.0e-3
lr_warmup_steps: 100
lr_final_ratio: 0.02
max_grad_norm: 1

loss_weights:
  detail_loss: 1
  drift_loss: 0.5
  gradient_loss: 0.5

checkpointing_steps: 250
checkpoints_total_limit: 2
report_to: tensorboard
