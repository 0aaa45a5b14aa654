# python training/reproduce.py training/configs/bundled/mini.yaml
# docs/mini.md describes the data and the stages. The last folder has the form of apdepth/weights/mini.
stages:
  - run: datasets_scripts/render_scenes.py --photos data/train/mono
    output_dir: data/rendered
  - run: datasets_scripts/render_scenes.py --photos data/train/mono --count 600 --seed 7
    output_dir: data/rendered_unseen
  - run: training/train_mini_prior.py --config training/configs/mini/prior.yaml
    output_dir: output/mini/prior
  - run: training/adapt_mini_prior.py --config training/configs/mini/prior_lora.yaml --prior output/mini/prior
    output_dir: output/mini/prior_lora
  - run: training/train_mini_vae.py --config training/configs/mini/vae.yaml
    output_dir: output/mini/vae
  - run: pipelines/build_mini.py --prior output/mini/prior --vae output/mini/vae
    output_dir: output/mini/start
  - run: training/train_mini_unet.py --config training/configs/mini/unet.yaml --model output/mini/start
    output_dir: output/mini/unet
  - run: >
      training/train_mini_unet.py --config training/configs/mini/refiner.yaml --model output/mini/unet
      --prior output/mini/prior_lora
    output_dir: output/mini/refined
  - run: training/train_mini_unet.py --config training/configs/mini/polish.yaml --model output/mini/refined
    output_dir: output/mini/polished
  - run: training/adapt_mini_prior.py --config training/configs/mini/prior_sky.yaml --prior output/mini/prior_lora
    output_dir: output/mini/prior_sky
  - run: pipelines/bundle_mini.py output/mini/polished --prior output/mini/prior_sky
    output_dir: output/mini/bundle
