pretrained_model_name_or_path: output/mini/start
max_train_steps: 11500
train_batch_size: 64
patch_sizes: [64, 96, 64, 160, 96, 256]
learning_rate: 1.5e-3
weight_decay: 0.1 # With no real norms, a U-Net whose weights grow turns texture into noise.
edge_weight: 0.04
slope_weight: 0.05
reconstruction_weight: 0.3
dataloader_num_workers: 4
sources:
  # The prior has not seen these, so its errors on them are realistic.
  - {location: data/rendered_unseen, estimated_share: 0.8, restored_contrast: 0.6, weight: 0.8}
  - location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2003, middlebury2005, middlebury2006, middlebury2014]
    repeats: 4
    estimated_share: 0.5
    restored_contrast: 0.6
    exact_slopes: false
    weight: 0.08
  - {location: data/unlabelled, kind: photos, limit: 400, weight: 0.12}
