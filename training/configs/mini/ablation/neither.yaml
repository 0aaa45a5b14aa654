# A short run with the weights that the published recipe ends on, less SDWT and the FFT loss. See docs/results.md.
output_dir: output/mini/ablation
train_sets:
  - location: data/rendered_ablation
random_flip: false
crop_size: [160, 192]
checked_samples: 5
latent_cache_dir: output/mini/latents

max_train_steps: 150
train_batch_size: 2
learning_rate: 2.0e-4
lr_warmup_steps: 20
lr_final_ratio: 0.01
max_grad_norm: 1

loss_weights:
  latent_mse: 0.5
  pixel_l1: 0.25
  gradient_loss: 0.1
