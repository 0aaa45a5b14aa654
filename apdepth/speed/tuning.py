"""Switching a model's layers to their tuned classes."""

from collections.abc import Mapping

from torch import nn

from apdepth.speed.approximations import Int8Linear
from apdepth.speed.layers import TUNED_LAYERS


def swap_classes(model: nn.Module, classes: Mapping[type, type]) -> None:
    """Give each module the subclass that `classes` names for its stock class, in place of any earlier one."""
    for module in model.modules():
        if not isinstance(module, Int8Linear):
            stock = next(base for base in type(module).__mro__ if not base.__module__.startswith(__package__))
            module.__class__ = classes.get(stock, stock)


def tune(model: nn.Module, blocks: Mapping[type, type] | None = None) -> None:
    """Tune a model for the CPU. `blocks` maps further module classes to their tuned subclasses."""
    swap_classes(model, {**TUNED_LAYERS, **(blocks or {})})
