# Adapts the bundled model to your rig, from left and right images alone. Pass --train_data_dir and --output_dir.
pretrained_model_name_or_path: mini
objective: {name: stereo}
anchor_weight: 0.2
crop_size: [128, 384]
augundo: {} # The defaults.

max_train_steps: 200
train_batch_size: 1
learning_rate: 0.0001
lr_warmup_steps: 10
lr_scheduler: warmup_stable_decay
max_grad_norm: 1
checkpoints_total_limit: 2
