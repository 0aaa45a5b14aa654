# python training/reproduce.py training/configs/bundled/open.yaml
# docs/mini.md describes the data and the stages. output/open/bundle has the form of apdepth/weights/open,
# and output/open/heads holds apdepth/weights/heads/open.safetensors.
stages:
  - run: >-
      datasets_scripts/render_scenes.py --pixels 115000 --count 1050 --seed 0
      --photos data/free_photos/nips2017 data/free_photos/open_images data/free_photos/clic2025
    output_dir: data/open_scenes
  - run: >-
      datasets_scripts/render_scenes.py --pixels 115000 --count 1600 --seed 3
      --kinds room street room landscape room street room seen_through
      --photos data/free_photos/nips2017 data/free_photos/open_images data/free_photos/clic2025
    output_dir: data/places
  - run: -m training.mini.encode_views data/open_scenes --config training/configs/prior/open.yaml
    output_dir: data/views/open
  - run: -m training.mini.encode_views data/places --config training/configs/prior/open.yaml --patches 420
    output_dir: data/views/open_places
  - run: -m training.mini.train_prior --config training/configs/prior/open.yaml --resume_from_checkpoint latest
    output_dir: output/open/prior
  - run: -m training.mini.train_head --config training/configs/open/camera.yaml --resume_from_checkpoint latest
    output_dir: output/open/camera
  - run: -m training.mini.train_head --config training/configs/open/normals.yaml --resume_from_checkpoint latest
    output_dir: output/open/normals
  - run: >-
      -m training.mini.bundle_heads --camera output/open/camera --normals output/open/normals
      --priors open=output/open/prior
    output_dir: output/open/heads
  - run: >-
      datasets_scripts/render_scenes.py --pixels 307000 --count 189 --seed 2
      --photos data/free_photos/nips2017 data/free_photos/open_images data/free_photos/clic2025
    output_dir: data/free_scenes_unseen
  - run: -m training.mini.train_vae --config training/configs/open/vae.yaml --resume_from_checkpoint latest
    output_dir: output/open/vae
  - run: -m training.mini.assemble --prior output/open/prior --vae output/open/vae --reference open
    output_dir: output/open/start
  - run: -m training.mini.train_unet --config training/configs/open/unet.yaml --resume_from_checkpoint latest
    output_dir: output/open/unet
  - run: -m training.mini.bundle output/open/unet --input_patches 830
    output_dir: output/open/bundle
