# python training/reproduce.py training/configs/bundled/large.yaml
# docs/mini.md describes the data and the stages. apdepth/weights/large is the last folder, less mini's U-Net and VAE.
stages:
  - run: datasets_scripts/render_scenes.py --photos data/unlabelled --count 5482 --seed 6
    output_dir: data/rendered
  - run: -m training.mini.train_prior --config training/configs/prior/large.yaml --resume_from_checkpoint latest
    output_dir: output/large/prior
  - run: -m training.mini.bundle large --prior output/large/prior
    output_dir: output/large/bundle
