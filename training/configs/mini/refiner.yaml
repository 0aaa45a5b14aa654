# The U-Net's second run: it meets the adapted prior's errors, and learns to leave a faultless prior in place.
extends: unet.yaml
seed: 1
steps: 6000
patch_sizes: [64, 48, 64, 144]
batch_size: 12
learning_rate: 8.0e-4
relative_error: true
edge_weight: 0.025
sources:
  - {location: data/rendered_unseen, estimate: true, restored_contrast: 0.35, faultless_share: 0.3, weight: 0.7}
  - location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2003, middlebury2005, middlebury2006]
    faultless_share: 0.5
    weight: 0.12
  - location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2014]
    estimate: true
    restored_contrast: 0.35
    faultless_share: 0.65
    weight: 0.18
