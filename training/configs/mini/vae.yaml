# mini's VAE. docs/mini.md describes the folders under data/.
steps: 6000
batch_size: 12
patch_size: 40
learning_rate: 4.0e-3
photo_weight: 0.5
sources:
  - {location: data/train/mono, only_sources: [nyu_v2]}
  - {location: data/rendered}
