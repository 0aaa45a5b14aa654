# The second stage. Without real things of unfamiliar shapes, the head guesses where it should trust the prior's slopes.
extends: normals.yaml
initial_head: output/heads/normals
max_train_steps: 900
learning_rate: 8.0e-4
dropout: 0.1
sources:
  - {location: data/views/rendered, limit: 1680, weight: 0.35}
  - {location: data/views/rendered_more, weight: 0.4}
  - {location: data/views/nyu, exact: false, weight: 0.07}
  - {location: data/views/middlebury, weight: 0.06}
  - {location: data/views/middlebury_pairs, weight: 0.12}
