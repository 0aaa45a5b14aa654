# python training/reproduce.py training/configs/bundled/mini.yaml
# docs/mini.md describes the data and the stages. The last folder has the form of apdepth/weights/mini.
stages:
  - run: datasets_scripts/render_scenes.py --photos data/unlabelled --count 5482 --seed 6
    output_dir: data/rendered
  - run: datasets_scripts/label_photos.py --photos data/unlabelled data/train/mono
    output_dir: data/model_labeled
  - run: training/train_prior.py --config training/configs/prior/mini.yaml
    output_dir: output/mini/prior
  - run: datasets_scripts/render_scenes.py --photos data/unlabelled --count 1000 --seed 7
    output_dir: data/rendered_unseen
  - run: training/train_mini_vae.py --config training/configs/mini/vae.yaml
    output_dir: output/mini/vae
  - run: pipelines/build_mini.py --prior output/mini/prior --vae output/mini/vae
    output_dir: output/mini/start
  - run: training/train_mini_unet.py --config training/configs/mini/unet.yaml --model output/mini/start
    output_dir: output/mini/unet
  - run: pipelines/bundle_mini.py output/mini/unet
    output_dir: output/mini/bundle
