# The third stage: all three networks together.
extends: unos_flow.yaml
output_dir: output/stereo/unos_depthflow
pretrained_model_name_or_path: output/stereo/unos_depth
architecture: {mode: depthflow}
objective: {name: depthflow}
