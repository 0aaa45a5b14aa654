# What the published recipes share. It is not a recipe itself.
train_sets:
  - {location: ./data/hypersim, source: hypersim, split: train, probability: 0.9, size: [480, 640], image_resampling: nearest}
  - {location: ./data/vkitti, source: vkitti, split: train, probability: 0.1, resolution: 0}
# None of these is a test split. The first picks the best model.
validation_sets:
  - {name: nyu, location: ./data/nyuv2/nyu_labeled_extracted.tar, source: nyu, split: train_small}
  - {name: kitti, location: ./data/kitti/kitti_sampled_val_800.tar, source: kitti, split: val_small}
  - {name: hypersim, location: ./data/hypersim, source: hypersim, split: val_small}
checked_samples: 200
normalization: quantile
latent_cache_dir: output/latent_cache
latent_cache_gigabytes: 50
dataloader_num_workers: 8

seed: 2024
train_batch_size: 2
effective_batch_size: 32
learning_rate: 3e-5
lr_warmup_steps: 100
lr_final_ratio: 0.01

checkpointing_steps: 250
checkpoints_total_limit: 2
validation_steps: 4000
