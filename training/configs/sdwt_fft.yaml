# The recommended recipe.
extends: sdwt.yaml
output_dir: output/sdwt_fft
loss_weights:
  latent_freq_loss: [0, 0.2]
