# ApDepth V2.0, for reproduction only: it ends on the FFT term alone, which cannot tell a latent from its negative.
extends: published.yaml
output_dir: output/legacy
pretrained_model_name_or_path: ./output/stage1

max_train_steps: 21000
lr_decay_steps: 25000

loss_ramp: [20000, 20001]
loss_weights:
  latent_mse: [1, 0]
  pixel_l1: [1, 0]
  latent_freq_loss: [0, 0.5]
