"""Confidence for a deterministic model: predict under other views, undo them, and compare."""

import math
from collections.abc import Callable

import torch

from apdepth.geometry.alignment import fit_line
from apdepth.mono.image_processor import resize

_MAX_LOG_STRETCH = 0.2


def align(depth: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """Give a map the scale and shift that bring it closest to another."""
    scale, shift = fit_line(*(values[..., ::2, ::2].flatten().cpu().numpy() for values in (depth, reference)))
    return scale * depth + shift


def merge_views(predict: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor, count: int) -> torch.Tensor:
    """Bx2xHxW: the mean of `count` aligned predictions, and their standard deviation.

    Every second view is mirrored. Each later pair is stretched along one axis and squeezed along the other, which also
    moves the patches of a prior that resizes its input.
    """
    height, width = images.shape[-2:]
    views = [predict(images)]
    for index in range(1, count):
        stretch = math.exp(_MAX_LOG_STRETCH * math.sin(2.4 * (index // 2)))
        axes = [-1] if index % 2 else []
        view = resize(images, (math.ceil(height * stretch), math.ceil(width / stretch))).flip(axes)
        undone = resize(predict(view).flip(axes), (height, width))
        views.append(torch.stack([align(*pair) for pair in zip(undone, views[0], strict=True)]))
    spread, mean = torch.std_mean(torch.stack(views), 0)
    return torch.cat([mean, spread], 1).clamp(0, 1)
