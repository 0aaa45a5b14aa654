"""Join a trained prior and VAE with a new U-Net, which changes nothing until it is trained."""

import argparse
from pathlib import Path

import torch

from apdepth.cli.errors import plain_errors
from apdepth.hub.repository import Repository
from apdepth.io.atomic import atomic_folder
from apdepth.mono.loading import BUNDLED, load_vae
from apdepth.mono.priors import load_prior
from apdepth.training.mini.architecture import assemble


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prior", required=True, help="the output of training/train_prior.py")
    parser.add_argument("--vae", default=BUNDLED, help="the output of training/train_mini_vae.py (default: mini's VAE)")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    prior, vae = load_prior(options.prior), load_vae(Repository(options.vae))
    torch.manual_seed(options.seed)
    with atomic_folder(options.output_dir) as scratch:
        assemble(prior, vae).save_pretrained(scratch)


if __name__ == "__main__":
    with plain_errors():
        main()
