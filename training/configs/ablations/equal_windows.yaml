# Every non-empty window counts alike.
extends: ../sdwt.yaml
output_dir: output/equal_windows
sdwt: {support_weighted: false}
