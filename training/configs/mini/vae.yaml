max_train_steps: 2500
train_batch_size: 48
patch_size: 48
learning_rate: 4.0e-3
photo_weight: 0.4
dataloader_num_workers: 4
sources:
  - {location: data/rendered_unseen, limit: 200, weight: 0.8}
  - location: data/train/stereo
    kind: stereo
    only_sources: [middlebury2003, middlebury2005, middlebury2006, middlebury2014]
    weight: 0.2
