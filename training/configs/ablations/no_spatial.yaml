# Moving mass within a window costs nothing.
extends: ../sdwt.yaml
output_dir: output/no_spatial
sdwt: {spatial_weight: 0}
