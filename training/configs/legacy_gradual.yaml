# The legacy recipe with a gradual switch.
extends: legacy.yaml
output_dir: output/legacy_gradual
loss_ramp: [20000, 21000]
