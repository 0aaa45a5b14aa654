# Without SDWT. The other weights still decay.
extends: ../sdwt.yaml
output_dir: output/no_transport
loss_weights: {sdwt_loss: 0}
