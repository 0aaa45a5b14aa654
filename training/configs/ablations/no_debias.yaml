# The plan's cost alone, without the entropy and the self terms.
extends: ../sdwt.yaml
output_dir: output/no_debias
sdwt: {debiased: false}
