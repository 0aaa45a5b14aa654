"""Switching a model's layers to their tuned classes."""

from collections.abc import Mapping

from torch import nn

from apdepth.speed.layers import TunedConv2d, TunedLinear

_TUNED_LAYERS: dict[type, type] = {nn.Conv2d: TunedConv2d, nn.Linear: TunedLinear}


def tune(model: nn.Module, blocks: Mapping[type, type] | None = None) -> None:
    """Tune a model in place. `blocks` maps further module classes to their tuned subclasses."""
    tuned = {**_TUNED_LAYERS, **(blocks or {})}
    for module in model.modules():
        if type(module) in tuned:
            module.__class__ = tuned[type(module)]
