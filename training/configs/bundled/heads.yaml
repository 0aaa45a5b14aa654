# python training/reproduce.py training/configs/bundled/heads.yaml
# docs/mini.md describes the data and the stages. The last folder holds apdepth/weights/heads/mini.safetensors.
stages:
  - run: >-
      datasets_scripts/render_scenes.py --pixels 115000 --count 3600 --seed 0
      --photos data/free_photos/nips2017 data/free_photos/open_images data/free_photos/clic2025
    output_dir: data/free_scenes
  - run: -m training.mini.encode_views data/free_scenes --prior apdepth/weights/mini/prior
    output_dir: data/views/rendered
  - run: >-
      -m training.mini.encode_views data/train/mono --prior apdepth/weights/mini/prior
      --only_sources nyu_v2 --count 560 --zoom 2.2 --blur 6
    output_dir: data/views/nyu
  - run: >-
      -m training.mini.encode_views data/train/mono --prior apdepth/weights/mini/prior
      --only_sources kitti2015 kitti_depth kitti_object --count 100 --zoom 1.3
    output_dir: data/views/kitti
  - run: >-
      -m training.mini.encode_views data/train/mono --prior apdepth/weights/mini/prior
      --only_sources middlebury2014 --count 18 --zoom 2
    output_dir: data/views/middlebury
  - run: -m training.mini.train_head --config training/configs/heads/camera.yaml --resume_from_checkpoint latest
    output_dir: output/heads/camera
  - run: -m training.mini.train_head --config training/configs/heads/normals.yaml --resume_from_checkpoint latest
    output_dir: output/heads/normals
  - run: >-
      datasets_scripts/render_scenes.py --pixels 115000 --count 1050 --seed 0
      --photos data/free_photos/nips2017 data/free_photos/open_images data/free_photos/clic2025
    output_dir: data/open_scenes
  - run: -m training.mini.encode_views data/open_scenes --prior apdepth/weights/mini/prior --count 520
    output_dir: data/views/rendered_more
  - run: >-
      -m training.mini.encode_views data/train/stereo --prior apdepth/weights/mini/prior --stereo --focal_length 900
      --only_sources middlebury2003 middlebury2005 middlebury2006 --count 100 --zoom 1.3 --blur 1.5
    output_dir: data/views/middlebury_pairs
  - run: -m training.mini.train_head --config training/configs/heads/normals_real.yaml --resume_from_checkpoint latest
    output_dir: output/heads/normals_real
  - run: >-
      -m training.mini.bundle_heads --camera output/heads/camera --normals output/heads/normals_real
      --priors mini=apdepth/weights/mini/prior large=apdepth/weights/large/prior
    output_dir: output/heads/bundle
