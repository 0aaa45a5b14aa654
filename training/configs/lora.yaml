# Train a LoRA on your own data: pass --train_data_dir or --dataset_name.
extends: finetune.yaml
output_dir: output/lora
lora_rank: 16
