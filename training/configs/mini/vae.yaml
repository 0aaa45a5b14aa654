steps: 8000
batch_size: 12
patch_size: 32
learning_rate: 4.0e-3
photo_weight: 0.4
sources:
  - {location: data/rendered, limit: 300, weight: 0.75}
  - location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2003, middlebury2005, middlebury2006, middlebury2014]
    weight: 0.25
