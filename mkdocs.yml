# Zensical builds the site from this file: `make docs`.
site_name: apdepth
strict: true
use_directory_urls: false  # So that site/index.html opens from the disk.
# The site keeps the repository's layout, so that a link works in both.
docs_dir: .
exclude_docs: |
  *
  !/README.md
  !/CHANGELOG.md
  !/docs/*.md
  !/docs/*.jpg
  !/model_cards/*.md
  !/spaces/README.md
  !/metrics/*/README.md
theme:
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
nav:
  - Start: README.md
  - Reproducing the papers: docs/reproducing.md
  - Tutorials: [docs/control-image.md, docs/fine-tuning.md, docs/rig.md]
  - Predicting:
      - docs/inference.md
      - docs/beyond-depth-maps.md
      - docs/meters.md
      - docs/video.md
      - docs/stereo.md
      - docs/output-folders.md
      - docs/export.md
      - docs/hub.md
      - The Space: spaces/README.md
  - Training and scoring:
      - docs/data.md
      - docs/training.md
      - docs/losses.md
      - docs/stereo-training.md
      - docs/stereo-extending.md
      - docs/mini.md
      - docs/evaluation.md
      - depth_metrics: metrics/depth_metrics/README.md
      - stereo_metrics: metrics/stereo_metrics/README.md
  - Reference: [docs/api.md, docs/results.md, docs/speed.md, docs/migrating.md, docs/architecture.md, CHANGELOG.md]
  - Model cards:
      - model_cards/mini.md
      - model_cards/large.md
      - model_cards/open.md
      - model_cards/stereo_mini.md
      - model_cards/apdepth.md
      - model_cards/unos.md
      - model_cards/bridgedepthflow.md
