"""Reduce a trained mini or large to this project's own weights, in the form of apdepth/weights/mini."""

import argparse
from pathlib import Path

from apdepth.cli.errors import plain_errors
from apdepth.errors import InputError
from apdepth.io.atomic import atomic_folder
from apdepth.mono.loading import load
from apdepth.mono.priors import save_head
from apdepth.mono.publishing import save_without_prior


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a trained pipeline's folder, or a model's name")
    parser.add_argument("--prior", help="replaces the model's own")
    parser.add_argument("--output_dir", type=Path, required=True)
    options = parser.parse_args()

    pipeline = load(options.model, options.prior, device="cpu", tuned=False)
    if not hasattr(pipeline.prior.config, "backbone_source"):
        raise InputError(f"The prior of {options.model} has no pinned backbone, so it cannot be left out.")
    with atomic_folder(options.output_dir) as scratch:
        save_head(pipeline.prior, scratch / "prior")
        save_without_prior(pipeline, scratch)


if __name__ == "__main__":
    with plain_errors():
        main()
