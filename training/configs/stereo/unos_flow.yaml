# The first of UnOS's three temporal stages: optical flow alone.
extends: unos_baseline.yaml
output_dir: output/stereo/unos_flow
architecture: {mode: flow}
objective: {name: flow}
max_train_steps: 200000
