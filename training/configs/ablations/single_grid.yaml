# One tiling.
extends: ../sdwt.yaml
output_dir: output/single_grid
sdwt: {shifted_windows: false}
