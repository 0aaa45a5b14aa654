# python training/reproduce.py training/configs/bundled/mini.yaml
# docs/mini.md describes the data and the stages. The last folder has the form of apdepth/weights/mini.
stages:
  - run: datasets_scripts/render_scenes.py --photos data/unlabelled --count 5482 --seed 6
    output_dir: data/rendered
  - run: -m training.mini.label_photos --photos data/unlabelled data/train/mono
    output_dir: data/model_labeled
  - run: -m training.mini.train_prior --config training/configs/prior/mini.yaml --resume_from_checkpoint latest
    output_dir: output/mini/prior
  - run: datasets_scripts/render_scenes.py --photos data/unlabelled --count 1000 --seed 7
    output_dir: data/rendered_unseen
  - run: -m training.mini.train_vae --config training/configs/mini/vae.yaml --resume_from_checkpoint latest
    output_dir: output/mini/vae
  - run: -m training.mini.assemble --prior output/mini/prior --vae output/mini/vae
    output_dir: output/mini/start
  - run: -m training.mini.train_unet --config training/configs/mini/unet.yaml --resume_from_checkpoint latest
    output_dir: output/mini/unet
  - run: -m training.mini.bundle output/mini/unet
    output_dir: output/mini/bundle
