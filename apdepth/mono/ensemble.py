"""Confidence for a deterministic model: predict under other views, undo them, and compare."""

import math
from collections.abc import Callable

import torch

from apdepth.geometry.alignment import fit_line
from apdepth.mono.image_processor import mark_sky, resize

_MAX_LOG_STRETCH = 0.2


def align(depth: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """Give a map the scale and shift that bring it closest to another."""
    scale, shift = fit_line(*(values[..., ::2, ::2].flatten().cpu().numpy() for values in (depth, reference)))
    return scale * depth + shift


def merge_views(predict: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor, count: int) -> torch.Tensor:
    """Bx2xHxW: the mean of `count` aligned predictions, and their standard deviation.

    If `predict` gives disparity as a second channel, its mean follows as a third.

    Every second view is mirrored. Each later pair is stretched along one axis and squeezed along the other, which also
    moves the patches of a prior that resizes its input.
    """
    height, width = images.shape[-2:]
    views = [predict(images)]
    for index in range(1, count):
        stretch = math.exp(_MAX_LOG_STRETCH * math.sin(2.4 * (index // 2)))
        axes = [-1] if index % 2 else []
        view = resize(images, (math.ceil(height * stretch), math.ceil(width / stretch))).flip(axes)
        views.append(resize(predict(view).flip(axes), (height, width)))
    first = views[0][:, :1]
    depths = [torch.stack([align(*pair) for pair in zip(view[:, :1], first, strict=True)]) for view in views[1:]]
    spread, mean = torch.std_mean(torch.stack([first, *depths]), 0)
    merged = torch.cat([mean, spread], 1).clamp(0, 1)
    if views[0].shape[1] == 1:
        return merged
    return torch.cat([merged, _merge_disparities(torch.stack(views)[:, :, 1:])], 1)


def _merge_disparities(views: torch.Tensor) -> torch.Tensor:
    """Align by scale alone, which keeps the zero. What most views take for sky is sky."""
    totals = views.sum((-2, -1), keepdim=True)
    surface_votes = (views > 0).sum(0)
    mean = (views * (totals[0] / totals.clamp_min(1e-6))).sum(0) / surface_votes.clamp_min(1)
    return mark_sky(mean * (2 * surface_votes >= len(views)))
