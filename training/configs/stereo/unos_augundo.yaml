# UnOS in stereo mode with AugUndo, whose defaults are the ones published for this run.
extends: unos_baseline.yaml
output_dir: output/stereo/unos_augundo
augmentation: {mirror: 0}
augundo: {}
