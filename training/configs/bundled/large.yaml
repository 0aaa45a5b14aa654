# python training/reproduce.py training/configs/bundled/large.yaml
# docs/mini.md describes the data and the stages. apdepth/weights/large is the last folder, less mini's U-Net and VAE.
stages:
  - run: datasets_scripts/render_scenes.py --photos data/unlabelled --count 5482 --seed 6
    output_dir: data/rendered
  - run: training/train_prior.py --config training/configs/prior/large.yaml
    output_dir: output/large/prior
  - run: pipelines/bundle_mini.py large --prior output/large/prior
    output_dir: output/large/bundle
