# The prior's last run: plain skies, which it would otherwise take for walls.
extends: prior_lora.yaml
seed: 1
steps: 150
draft_steps: 60
learning_rate: 2.5e-4
rank: 4
sky_margin: 0.6
sources:
  - {location: data/train/mono, only_sources: [nyu_v2], weight: 0.42}
  - {location: data/rendered, plain_sky: true, weight: 0.3}
  - {location: data/rendered, weight: 0.15}
  - {location: data/train/mono, only_sources: [kitti2015, kitti_depth, kitti_object], weight: 0.08}
  - {location: data/train/stereo, kind: stereo, only_sources: [middlebury2005, middlebury2006, middlebury2014], weight: 0.05}
