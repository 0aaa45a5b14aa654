# The U-Net's last run, mostly on faultless priors, where its own small errors would show.
extends: refiner.yaml
seed: 2
steps: 2600
learning_rate: 4.0e-4
edge_weight: 0.012
sources:
  - {location: data/rendered_unseen, limit: 300, estimate: true, restored_contrast: 0.35, faultless_share: 0.6, weight: 0.65}
  - {location: data/train/stereo, kind: stereo, only_sources: [middlebury2003, middlebury2005, middlebury2006], faultless_share: 0.8, weight: 0.1}
  - {location: data/train/stereo, kind: stereo, only_sources: [middlebury2014], estimate: true, restored_contrast: 0.35, faultless_share: 0.85, weight: 0.25}
