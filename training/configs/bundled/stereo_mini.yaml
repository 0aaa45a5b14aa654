# python training/reproduce.py training/configs/bundled/stereo_mini.yaml
# The last folder's config.json and model.safetensors are those of apdepth/weights/stereo.
stages:
  - run: datasets_scripts/render_scenes.py --stereo --photos data/train/mono --count 500
    output_dir: data/rendered_stereo
  - run: datasets_scripts/render_scenes.py --stereo --photos data/train/mono --count 500 --seed 1
    output_dir: data/rendered_stereo_more
  - run: training/train_stereo.py --config training/configs/stereo/mini_rendered.yaml --resume_from_checkpoint latest
    output_dir: output/stereo/mini_rendered
  - run: training/train_stereo.py --config training/configs/stereo/mini.yaml --resume_from_checkpoint latest
    output_dir: output/stereo/mini
  - run: training/train_stereo.py --config training/configs/stereo/mini_near.yaml --resume_from_checkpoint latest
    output_dir: output/stereo/mini_near
