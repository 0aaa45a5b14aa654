# BridgeDepthFlow with AugUndo. The published run's patch removal is left out: it blanked most of each frame.
extends: bdf_baseline.yaml
output_dir: output/stereo/bdf_augundo
augmentation: {mirror: 0, color: 0}
augundo:
  brightness: [0.6, 1.4]
  contrast: [0.6, 1.4]
  gamma: [0.8, 1.2]
  hue: [-0.1, 0.1]
  saturation: [0.6, 1.4]
  blur_sizes: [3, 5, 7, 9]
  blur_sigma: [0.1, 3]
  noise: 0.05
  max_shift: 0.2
