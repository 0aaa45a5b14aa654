# The VAE stays frozen.
extends: ../sdwt.yaml
output_dir: output/no_decoder
decoder_start_step: null
