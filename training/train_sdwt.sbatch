#!/bin/bash
# Two nodes of four GPUs. From the repository's root, with the environment active:
#   sbatch training/train_sdwt.sbatch --config sdwt_fft --mixed_precision bf16
# The output folder and the latent cache must be on a file system that all nodes share.
#SBATCH --job-name=apdepth
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=40
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

MAIN_NODE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MAIN_NODE

# The single quotes leave SLURM_NODEID to each node. `latest` starts a new run, or continues a requeued one.
srun bash -c 'accelerate launch --multi_gpu \
    --num_machines "$SLURM_NNODES" --num_processes $((SLURM_NNODES * SLURM_GPUS_ON_NODE)) \
    --machine_rank "$SLURM_NODEID" --main_process_ip "$MAIN_NODE" --main_process_port 29500 \
    training/train_sdwt.py --resume_from_checkpoint latest "$@"' train "$@"
