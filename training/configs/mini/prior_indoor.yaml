# A quick prior that has seen rooms only: the base of the LoRA example in docs/training.md.
steps: 500
draft_steps: 420
batch_size: 6
learning_rate: 1.5e-3
weight_decay: 0.1
input_patches: 540
sources:
  - {location: data/train/mono, only_sources: [nyu_v2]}
