"""Teach the small U-Net to move a prior's outlines onto the photo's."""

from pathlib import Path

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt

from apdepth.cli.errors import plain_errors
from apdepth.cli.train import parse_flags
from apdepth.mono.loading import load
from apdepth.training.run import Run, has_bfloat16
from training.mini.examples import ExampleSource
from training.mini.loop import MiniConfig, fit
from training.mini.patches import PatchSampler
from training.mini.sharpener import Sharpener, sharpening_loss

_WHITENING_PATCHES = 256


class UnetConfig(MiniConfig):
    pretrained_model_name_or_path: str
    """The output of training.mini.assemble, or of this script."""
    sources: list[ExampleSource] = Field(min_length=1)
    # They take turns, or the U-Net would rely on a patch's borders. train_batch_size is that of the first.
    patch_sizes: list[PositiveInt] = Field(min_length=1)
    edge_weight: NonNegativeFloat
    slope_weight: NonNegativeFloat
    reconstruction_weight: NonNegativeFloat


def train(run: Run[UnetConfig]) -> None:
    config, device, sizes = run.config, run.accelerator.device, run.config.patch_sizes
    pipeline = load(config.pretrained_model_name_or_path, device=device, tuned=False)
    backbone = pipeline.prior.backbone
    backbone.forward = torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))(backbone.forward)
    torch.manual_seed(config.seed)
    sampler = PatchSampler(config.sources, max(sizes), device, pipeline, config.dataloader_num_workers)
    model = Sharpener(pipeline, sampler.draw(np.random.default_rng(config.seed), _WHITENING_PATCHES, sizes[0]))

    def loss_of(parallel: torch.nn.Module, number: int) -> torch.Tensor:
        side, rng = sizes[number % len(sizes)], np.random.default_rng([config.seed, number])
        patches = sampler.draw(rng, -(-config.train_batch_size * sizes[0] // side), side)
        depth, reconstruction_error = parallel(patches)
        loss = sharpening_loss(depth, patches, config.edge_weight, config.slope_weight)
        return loss + config.reconstruction_weight * reconstruction_error

    def save_model(folder: Path) -> None:
        model.finish()
        pipeline.save_pretrained(folder)

    fit(run, model, run.batch_numbers, loss_of, save_model)


if __name__ == "__main__":
    with plain_errors():
        train(Run(parse_flags(UnetConfig, "mini/unet", __doc__)))
