# Post-training of a finished run, with Virtual KITTI's sky and distant buildings supervised as far.
extends: published.yaml
output_dir: output/far
pretrained_model_name_or_path: ./output/sdwt_fft

max_train_steps: 6000
learning_rate: 5e-6
lr_decay_steps: 6000
lr_final_ratio: 0.1

loss_weights:
  latent_mse: 1
  pixel_l1: 1
  far_loss: 0.5
