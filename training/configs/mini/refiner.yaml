# The U-Net's second run, on the errors of the finished prior.
extends: unet.yaml
seed: 1
steps: 5400
patch_sizes: [64, 48, 64, 144]
batch_size: 12
learning_rate: 7.0e-4
relative_error: true
edge_weight: 0.03
sources:
  - {location: data/rendered_unseen, estimate: true, weight: 0.65}
  - {location: data/rendered, limit: 300, weight: 0.1}
  - &middlebury
    location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2003, middlebury2005, middlebury2006, middlebury2014]
    weight: 0.15
  - {<<: *middlebury, estimate: true, weight: 0.1}
