# Fine-tune all the weights of a trained model on your own data: pass --train_data_dir or --dataset_name.
output_dir: output/finetune
pretrained_model_name_or_path: mini
adapt_prior: true

max_train_steps: 200
train_batch_size: 2
lr_warmup_steps: 20
lr_final_ratio: 0.1
max_grad_norm: 1

# The U-Net's terms. Sparse depth leaves no latent cell whole, and then the pixel terms do all the work.
loss_weights:
  latent_mse: 0.5
  pixel_l1: 1
  gradient_loss: 0.5
  sdwt_loss: 0.5
  far_loss: 0.1

latent_cache_dir: output/latent_cache
checkpointing_steps: 100
checkpoints_total_limit: 2
validation_steps: 100
