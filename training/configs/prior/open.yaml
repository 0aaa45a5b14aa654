# The prior of `open`: a head on stock DINOv2 Large, which learns from rendered scenes alone.
backbone: {size: large, repo_id: facebook/dinov2-large, revision: 47b73eefe95e8d44ec3623f8890bd894b6ea2d6c}
tapped_blocks: [12, 16, 18, 20] # What a head learns from the last four blocks carries over worse to real photos.
neck_widths: [64, 96, 128, 128]
fusion_width: 32
max_train_steps: 3600
train_batch_size: 4
learning_rate: 1.5e-3
weight_decay: 0.1
mixed_precision: bf16
input_patches: 588
dropout: 0.3
stored_views:
  - {location: data/views/open, weight: 0.38}
  - {location: data/views/open_places, weight: 0.62}
