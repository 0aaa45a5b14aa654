# The bundled model's third stage: near objects before a distant background.
extends: mini.yaml
output_dir: output/stereo/mini_near
pretrained_model_name_or_path: output/stereo/mini
crop_size: [128, 448]
augmentation: {paste: 0.4}
seed: 2
max_train_steps: 1000
train_batch_size: 2
learning_rate: 0.001
