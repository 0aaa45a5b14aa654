# The second stage: disparity and camera motion. The first stage's flow network is frozen, and finds the occlusions.
extends: unos_flow.yaml
output_dir: output/stereo/unos_depth
pretrained_model_name_or_path: output/stereo/unos_flow
architecture: {mode: depth}
objective: {name: depth}
