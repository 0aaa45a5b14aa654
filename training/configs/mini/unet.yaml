steps: 16000
batch_size: 16
patch_sizes: [48, 64, 48, 64, 48, 112]
learning_rate: 1.5e-3
weight_decay: 0.2 # With no real norms, a U-Net whose weights grow turns texture into noise.
edge_weight: 0.05
sources:
  # The prior has not seen these, so its errors on them are realistic.
  - {location: data/rendered_unseen, estimate: true, weight: 0.55}
  - {location: data/rendered, limit: 800, weight: 0.2}
  - &middlebury
    location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2003, middlebury2005, middlebury2006, middlebury2014]
    weight: 0.15
  - {<<: *middlebury, estimate: true, weight: 0.1}
