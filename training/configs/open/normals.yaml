extends: ../heads/normals.yaml
prior: output/open/prior
max_train_steps: 1400
dropout: 0.15
sources:
  - {location: data/views/open}
