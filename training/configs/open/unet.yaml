extends: ../mini/unet.yaml
pretrained_model_name_or_path: output/open/start
max_train_steps: 4000
train_batch_size: 12
patch_sizes: [64, 96, 64, 128]
dataloader_num_workers: 0
sources:
  - {location: data/free_scenes_unseen, estimated_share: 0.7, restored_contrast: 0.6, weight: 0.88}
  - {location: data/free_photos/open_images, kind: photos, limit: 30, weight: 0.12}
