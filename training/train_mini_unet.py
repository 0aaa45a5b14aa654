"""Teach mini's U-Net to move a prior's outlines onto the photo's. Run it again with the same folder to resume."""

import argparse
from pathlib import Path

import numpy as np
import torch
from accelerate import PartialState
from pydantic import Field, NonNegativeFloat, PositiveInt
from safetensors.torch import load_file, save_file

from apdepth.cli.errors import plain_errors
from apdepth.io.atomic import atomic_file
from apdepth.mono.loading import load
from apdepth.training.config import read_config
from apdepth.training.fingerprints import fingerprint
from apdepth.training.mini.optimiser import ResumableMuon, RunConfig
from apdepth.training.mini.patches import Patches, PatchSampler, PatchSource
from apdepth.training.mini.sharpener import Sharpener, sharpening_loss

_WHITENING_PATCHES = 256


class UnetConfig(RunConfig):
    sources: list[PatchSource] = Field(min_length=1)
    patch_sizes: list[PositiveInt] = Field(min_length=1)
    """They take turns, or the U-Net would rely on a patch's borders. `batch_size` is that of the first."""
    edge_weight: NonNegativeFloat
    relative_error: bool = False
    bfloat16: bool = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--model", required=True, help="the output of pipelines/build_mini.py, or of this script")
    parser.add_argument("--prior", help="replaces the model's own")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--cache_dir", type=Path, default=Path("output/mini/estimates"))
    options = parser.parse_args()
    config = read_config(options.config, UnetConfig)
    device = PartialState().device
    pipeline = load(options.model, options.prior, device=device, tuned=False)

    prior_digest = fingerprint(pipeline.prior.state_dict(), pipeline.prior.config.input_patches, config.bfloat16)

    def prior_map(photo: torch.Tensor) -> torch.Tensor:
        path = options.cache_dir / f"{fingerprint(prior_digest, photo)}.safetensors"
        if not path.exists():
            with torch.autocast(device.type, torch.bfloat16, enabled=config.bfloat16), atomic_file(path) as scratch:
                save_file({"map": pipeline.prior_map(photo.to(device)).half().contiguous()}, scratch)
        return load_file(path)["map"].float()

    torch.manual_seed(config.seed)
    sampler, sizes = PatchSampler(config.sources, prior_map), config.patch_sizes
    model = Sharpener(pipeline, sampler.draw(np.random.default_rng(config.seed), _WHITENING_PATCHES, sizes[0]))
    optimiser = ResumableMuon(model, config, options.output_dir)

    for step in optimiser.steps():
        side = sizes[step % len(sizes)]
        drawn = sampler.draw(np.random.default_rng([config.seed, step]), -(-config.batch_size * sizes[0] // side), side)
        patches = Patches(*(maps.to(device) for maps in drawn))
        optimiser.update(
            sharpening_loss(model(patches, config.bfloat16), patches, config.edge_weight, config.relative_error)
        )

    model.finish()
    pipeline.save_pretrained(options.output_dir)


if __name__ == "__main__":
    with plain_errors():
        main()
