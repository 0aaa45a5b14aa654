"""Teach the small U-Net to move a prior's outlines onto the photo's. Run it again with the same folder to resume."""

import argparse
from pathlib import Path

import numpy as np
import torch
from accelerate import PartialState
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from apdepth.cli.errors import plain_errors
from apdepth.mono.loading import load
from apdepth.training.config import read_config
from apdepth.training.mini.examples import ExampleSource
from apdepth.training.mini.optimizer import ResumableMuon, RunConfig
from apdepth.training.mini.patches import PatchSampler
from apdepth.training.mini.sharpener import Sharpener, sharpening_loss

_WHITENING_PATCHES = 256


class UnetConfig(RunConfig):
    sources: list[ExampleSource] = Field(min_length=1)
    patch_sizes: list[PositiveInt] = Field(min_length=1)
    """They take turns, or the U-Net would rely on a patch's borders. `batch_size` is that of the first."""
    edge_weight: NonNegativeFloat
    slope_weight: NonNegativeFloat
    reconstruction_weight: NonNegativeFloat
    workers: NonNegativeInt = 0


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--model", required=True, help="the output of pipelines/build_mini.py, or of this script")
    parser.add_argument("--output_dir", type=Path, required=True)
    options = parser.parse_args(arguments)
    config = read_config(options.config, UnetConfig)
    device, sizes = PartialState().device, config.patch_sizes
    pipeline = load(options.model, device=device, tuned=False)

    torch.manual_seed(config.seed)
    sampler = PatchSampler(config.sources, max(sizes), device, pipeline, config.workers)
    model = Sharpener(pipeline, sampler.draw(np.random.default_rng(config.seed), _WHITENING_PATCHES, sizes[0]))
    optimizer = ResumableMuon(model, config, options.output_dir)

    for step in optimizer.steps():
        side, rng = sizes[step % len(sizes)], np.random.default_rng([config.seed, step])
        patches = sampler.draw(rng, -(-config.batch_size * sizes[0] // side), side)
        depth, reconstruction_error = model(patches)
        loss = sharpening_loss(depth, patches, config.edge_weight, config.slope_weight)
        optimizer.update(loss + config.reconstruction_weight * reconstruction_error)

    model.finish()
    pipeline.save_pretrained(options.output_dir)


if __name__ == "__main__":
    with plain_errors():
        main()
