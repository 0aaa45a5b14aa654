# python training/reproduce.py training/configs/bundled/stereo_mini.yaml
# It starts from mini-0.2. The last folder's config.json and model.safetensors have the form of apdepth/weights/stereo.
stages:
  - run: datasets_scripts/render_scenes.py --stereo --photos data/unlabelled --count 2000 --seed 8
    output_dir: data/rendered_pairs
  - run: training/train_stereo.py --config training/configs/stereo/mini_detailed.yaml --resume_from_checkpoint latest
    output_dir: output/stereo/mini_detailed
  - run: training/train_stereo.py --config training/configs/stereo/mini_polish.yaml --resume_from_checkpoint latest
    output_dir: output/stereo/mini_polish
