# A quick prior that has seen rooms only, as a start for trying fine-tuning.
backbone: {size: small, repo_id: facebook/dinov2-small, revision: ed25f3a31f01632728cabb09d1542f84ab7b0056}
max_train_steps: 300
train_batch_size: 4
learning_rate: 1.5e-3
weight_decay: 0.1
patch_counts: [192, 192, 192, 432]
input_patches: 432
sources:
  - {location: data/train/mono, only_sources: [nyu_v2], outlines: misplaced}
