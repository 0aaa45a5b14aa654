"""Train mini's VAE to reproduce photos and depth maps. Run it again with the same folder to resume."""

import argparse
from pathlib import Path

import numpy as np
import torch
from accelerate import PartialState
from pydantic import Field, NonNegativeInt, PositiveInt

from apdepth.losses import gradient_loss
from apdepth.mono.standalone import forget_origin
from apdepth.training.config import read_config
from apdepth.training.mini.architecture import new_vae
from apdepth.training.mini.examples import ExampleSource
from apdepth.training.mini.optimizer import ResumableMuon, RunConfig
from apdepth.training.mini.patches import PatchSampler


class VaeConfig(RunConfig):
    sources: list[ExampleSource] = Field(min_length=1)
    patch_size: PositiveInt = Field(multiple_of=4)
    photo_weight: float
    workers: NonNegativeInt = 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    options = parser.parse_args()
    config = read_config(options.config, VaeConfig)

    torch.manual_seed(config.seed)
    device = PartialState().device
    vae = new_vae().to(device)
    optimizer = ResumableMuon(vae, config, options.output_dir)
    sampler = PatchSampler(config.sources, config.patch_size, device, workers=config.workers)

    for step in optimizer.steps():
        patches = sampler.draw(np.random.default_rng([config.seed, step]), config.batch_size, config.patch_size)
        third = (config.batch_size + 2) // 3
        photo, depth = patches.photo[:third], torch.cat([patches.flawed[:third], patches.sound[third:]])
        signs = 2 * torch.randint(2, (len(depth), 1, 1, 1), device=device) - 1
        depth = depth * signs  # So that every level is common.
        decoded = vae.decoder(vae.encoder(torch.cat([photo, depth.expand(-1, 3, -1, -1)])))
        decoded_depth = decoded[len(photo) :].mean(1, keepdim=True)
        optimizer.update(
            config.photo_weight * (decoded[: len(photo)] - photo).abs().mean()
            + (decoded_depth - depth).abs().mean()
            + gradient_loss(decoded_depth, depth, torch.ones_like(depth, dtype=torch.bool))
        )

    vae.to(memory_format=torch.contiguous_format).save_pretrained(options.output_dir / "vae")
    forget_origin(options.output_dir)


if __name__ == "__main__":
    main()
