"""Train the camera head or the normals head, on views that `encode_views` has stored."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import avg_pool2d, dropout2d

from apdepth.cli.errors import plain_errors
from apdepth.cli.train import parse_flags
from apdepth.mono.heads import NORMALS_PER_PATCH, CameraHead, NormalsHead, log_focal_length
from apdepth.mono.priors import load_prior
from apdepth.training.run import Run
from training.mini.loop import MiniConfig, fit
from training.mini.prior_model import signed_disparity
from training.mini.views import View, Views, ViewSource, block_tokens

CROP = 12
"""The normals head trains on squares of this many patches, which gives a batch more variety than whole views do."""
LONG_LENS_PREFERENCE = 0.4
"""Photos have longer lenses than the training views, so a focal length that is too short costs more."""


class HeadConfig(MiniConfig):
    head: Literal["camera", "normals"]
    prior: str | None = None
    """The trained prior, whose disparity the normals head reads."""
    initial_head: Path | None = None
    """An earlier run's output folder, whose head takes the place of a random one."""
    sources: list[ViewSource] = Field(min_length=1)
    dropout: float = Field(0, ge=0, lt=1)
    """The share of the tokens' channels that is hidden from the head in each view."""


class ViewsWithDisparity(Views):
    """Adds what the prior predicts, which the normals head reads. It is computed once for each view."""

    def __init__(self, sources: list[ViewSource], prior: Any) -> None:
        super().__init__(sources, prior.device)
        self.prior = prior
        self.disparities: dict[Path, Tensor] = {}

    @torch.no_grad()
    def read(self, path: Path) -> View:
        view = super().read(path)
        if path not in self.disparities:
            self.disparities[path] = signed_disparity(self.prior, block_tokens(view), view["pixels"].shape[1:]).relu()
        return view | {"disparity": self.disparities[path]}


class OnStandardizedTokens(torch.nn.Module):
    """A head as it trains. `finish` moves the standardization into its first layer."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: HeadConfig, sample: list[View]) -> None:
        super().__init__()
        std, mean = torch.std_mean(torch.cat([view["tokens"].flatten(1) for view in sample], 1).float(), 1)
        self.register_buffer("mean", mean[:, None, None])
        self.register_buffer("std", std[:, None, None] + 0.1 * std.mean())
        self.head, self.dropout = (CameraHead if config.head == "camera" else NormalsHead)(len(mean)), config.dropout
        if config.initial_head:
            self.head.load_state_dict(load_file(config.initial_head / "head.safetensors"))
            self._fold(-self.mean / self.std, 1 / self.std)
        elif config.head == "camera":  # It starts from the usual width and focal length, which are far from 0.
            size, focal = (
                torch.cat([view[name].flatten() for view in sample]).nanmean() for name in ("log_size", "log_focal")
            )
            self.head.get_parameter("out.3.bias").data = torch.tensor([size, 0, focal, 0])

    def forward(self, tokens: Tensor, *others: Tensor) -> Tensor:
        tokens = tokens.to(torch.float32, memory_format=torch.channels_last)
        return self.head(dropout2d((tokens - self.mean) / self.std, self.dropout), *(one.float() for one in others))

    @torch.no_grad()
    def _fold(self, mean: Tensor, std: Tensor) -> None:
        """Make the first layer subtract `mean` from its input, and divide it by `std`."""
        weight, bias = self.head.from_tokens.parameters()
        weight.div_(std)
        bias.sub_((weight * mean).sum((1, 2, 3)))

    def finish(self) -> dict[str, Tensor]:
        self._fold(self.mean, self.std)
        return {name: tensor.cpu().half().contiguous() for name, tensor in self.head.state_dict().items()}


def camera_loss(model: torch.nn.Module, view: View) -> Tensor:
    """A Laplace likelihood for each patch's width, and the errors of the votes and of their outcome."""
    patches, known = model(view["tokens"][None]), view["log_size"].isfinite()
    size, spread, votes, _ = patches[0]
    size_loss = ((size - view["log_size"].nan_to_num()).abs() / spread.exp() + spread)[known].mean()
    focal_errors = torch.cat([log_focal_length(patches), votes.flatten()]) - view["log_focal"]
    focal_errors = focal_errors.abs() - LONG_LENS_PREFERENCE * focal_errors
    return 0.3 * size_loss + focal_errors[0] + focal_errors[1:].mean()


def random_square(rng: np.random.Generator, view: View) -> View:
    """Its center is drawn toward that of the view, where a portrait's face is."""
    grid = view["tokens"].shape[1:]
    top, left = (int(rng.beta(1.3, 1.3) * (side - CROP + 1)) for side in grid)
    square = {"exact": view["exact"]}
    for name in ("tokens", "pixels", "disparity", "normals"):
        unit = view[name].shape[1] // grid[0]
        square[name] = view[name][:, top * unit : (top + CROP) * unit, left * unit : (left + CROP) * unit]
    return square


def normals_loss(model: torch.nn.Module, batch: View) -> Tensor:
    """The distance between unit vectors, and the error of their changes, which keeps small shapes sharp."""
    predicted, truth = model(batch["tokens"], batch["pixels"], batch["disparity"]), batch["normals"].float() / 127
    known = truth.square().sum(1, keepdim=True) > 0.5
    errors = (predicted - truth) * known
    exact = batch["exact"][:, None, None, None]
    coarse = avg_pool2d(errors, NORMALS_PER_PATCH) * ~exact
    errors = errors * exact
    distances = [(one.square().sum(1) + 1e-4).sqrt().mean() for one in (errors, coarse)]
    changes = [0.5 * errors[..., ::step, ::step].diff(dim=dim).abs().mean() for step in (2, 6) for dim in (2, 3)]
    return torch.stack(distances + changes).sum()


def train(run: Run[HeadConfig]) -> None:
    config, device = run.config, run.accelerator.device
    prior = load_prior(config.prior).to(device) if config.prior else None
    views = ViewsWithDisparity(config.sources, prior) if prior else Views(config.sources, device)
    model = OnStandardizedTokens(config, views.draw(np.random.default_rng(config.seed), 48))

    def loss_of(parallel: torch.nn.Module, number: int) -> Tensor:
        rng = np.random.default_rng([config.seed, number])
        drawn = views.draw(rng, config.train_batch_size)
        if config.head == "camera":
            return torch.stack([camera_loss(parallel, view) for view in drawn]).mean()
        return normals_loss(parallel, torch.utils.data.default_collate([random_square(rng, view) for view in drawn]))

    fit(run, model, run.batch_numbers, loss_of, lambda folder: save_file(model.finish(), folder / "head.safetensors"))


if __name__ == "__main__":
    with plain_errors():
        train(Run(parse_flags(HeadConfig, "heads/normals", __doc__)))
