"""The prior as it adapts. It learns from the labels' disparity, and the U-Net's terms do not reach it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from apdepth.losses.disparity import disparity_loss
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.prior_scaling import prior_output
from apdepth.training.mono.lora import train_lora
from apdepth.training.mono.parts import learning_rate
from apdepth.training.mono.recipe import Recipe
from apdepth.training.mono.views import Sample

_RATE_SHARES = {"lora": {"backbone": 0.25, "head": 0.25}, "whole": {"backbone": 0.005, "head": 0.1}}
"""Of the U-Net's rate. In small batches, ten times this rate on the backbone's own weights makes it forget."""


class TrainablePrior(nn.Module):
    """The pipeline's prior, which trains in place."""

    def __init__(self, pipeline: ApDepthPipeline, recipe: Recipe) -> None:
        super().__init__()
        self.pipeline, self.recipe, self.prior = pipeline, recipe, pipeline.prior.requires_grad_(True)
        if recipe.lora_rank:
            train_lora(self.prior, _lora_targets(self.prior), recipe.lora_rank, recipe.lora_alpha)
        if pipeline.device.type == "cpu":
            self.prior.to(memory_format=torch.channels_last)
        if recipe.gradient_checkpointing:  # transformers recomputes in training mode only. There is no dropout.
            self.prior.backbone.train().activation_checkpointing_enable()

    def parameter_groups(self) -> list[dict[str, Any]]:
        shares = _RATE_SHARES["lora" if self.recipe.lora_rank else "whole"]
        groups: dict[str, list[tuple[str, Tensor]]] = {"head": [], "backbone": []}
        for name, weight in self.named_parameters():
            if weight.requires_grad:
                groups["backbone" if name.startswith("prior.backbone.") else "head"].append((name, weight))
        rate = learning_rate(self.pipeline, self.recipe)
        return [{"params": weights, "lr": rate * shares[part]} for part, weights in groups.items()]

    def forward(self, samples: Sequence[Sample]) -> tuple[list[Tensor], list[Tensor]]:
        """For each sample, at its size: disparity with a gradient, and `prior_map` without one."""
        by_size = defaultdict(list)
        for index, sample in enumerate(samples):
            by_size[sample.view.image.shape].append(index)
        disparities: dict[int, Tensor] = {}
        maps: dict[int, Tensor] = {}
        for indices in by_size.values():
            images = torch.cat([samples[index].view.image for index in indices]).to(self.prior.device)
            disparity, prior_map = self._predict(images / 255 * 2 - 1)
            disparities.update(zip(indices, disparity.split(1), strict=True))
            maps.update(zip(indices, prior_map.split(1), strict=True))
        order = range(len(samples))
        return [disparities[index] for index in order], [maps[index] for index in order]

    def _predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        # Disparity is taken before the last ReLU, or a surface that the prior takes for sky could never come nearer.
        captured: list[Tensor] = []
        with self.prior.head.activation2.register_forward_pre_hook(lambda _, inputs: captured.extend(inputs)):
            prior_map = self.pipeline.prior_map(images).detach()
        size = images.shape[2], images.shape[3]
        return prior_output(captured[0].float(), size, self.pipeline.config.prior_input_scaling), prior_map


def prior_loss(disparities: Sequence[Tensor], samples: Sequence[Sample], sharp_labels: bool) -> Tensor:
    """The mean of `disparity_loss`. Its fine gradient terms need `sharp_labels`."""
    each = []
    for disparity, sample in zip(disparities, samples, strict=True):
        view = sample.view
        target = (1 / view.depth).where(view.valid, torch.nan).masked_fill(view.far, 0).to(disparity.device)
        each.append(disparity_loss(disparity[0], target[0], sharp_labels))
    return torch.cat(each).mean()


def _lora_targets(prior: nn.Module) -> list[str]:
    """The backbone's blocks and the neck. The last layers, at full resolution, would cost much and add little."""
    return [
        name
        for name, layer in prior.named_modules()
        if name.startswith(("backbone.encoder.", "neck.")) and isinstance(layer, nn.Linear | nn.Conv2d)
    ]
