"""Where a prior's depth has outlines, which a look at the photo can sharpen."""

import torch
from torch.nn.functional import avg_pool2d, max_pool2d

from apdepth.mono.image_processor import resize

_CAMERA_DEPTH = -1.1
"""Where the camera stands in normalized depth, if the farthest point is 21 times as far as the nearest."""


def log_depth(depth: torch.Tensor) -> torch.Tensor:
    """Of depth in about [-1, 1], so that a step counts by its ratio."""
    return (depth - _CAMERA_DEPTH).clamp_min(0.05).log()


def outline_share(prior_map: torch.Tensor, threshold: float) -> torch.Tensor:
    """For Bx1xHxW depth in [-1, 1]: 0 on smooth surfaces, rising to 1 within about 6 pixels of a step or a sharp bend.

    A bend is the difference between log depth and its mean over 10x10 pixels, which a slope does not have.
    """
    height, width = prior_map.shape[-2:]
    level = resize(log_depth(prior_map), ((height + 1) // 2, (width + 1) // 2))
    bend = (level - avg_pool2d(level, 5, 1, 2, count_include_pad=False)).abs()
    share = (max_pool2d(bend, 5, 1, 2) / threshold - 1).clamp(0, 1)
    return resize(avg_pool2d(share, 3, 1, 1, count_include_pad=False), (height, width))
