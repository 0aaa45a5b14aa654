"""Group normalization of channels-last maps, as a scale and a shift that a convolution applies as it reads."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from apdepth.speed.winograd import BandStep

_BAND_VALUES = 2**18
"""For each thread."""


def scale_and_shift(norm: nn.GroupNorm, maps: Tensor) -> tuple[Tensor, Tensor]:
    """NxC each, such that `norm(maps)` is `maps * scale + shift`.

    Raw disparity has a large mean and a small spread. So sums are taken about a rough mean, and gathered in float64.
    """
    pixels, (count, _, height, width) = maps.permute(0, 2, 3, 1), maps.shape
    center = pixels[:, :: height // 8 + 1, :: width // 8 + 1].mean((1, 2), keepdim=True)
    moments, threads = [], torch.get_num_threads()
    for band in pixels.split(threads * math.ceil(_BAND_VALUES / pixels[:, 0].numel()), 1):
        offsets = band - center
        moments.append(torch.stack([offsets.sum(2), offsets.mul_(offsets).sum(2)]))
    sums = torch.cat(moments, 2).sum(2, dtype=torch.float64)
    offset, square = sums.view(2, count, norm.num_groups, -1) / (height * width)
    means = center.view_as(offset) + offset
    mean = means.mean(2, keepdim=True)
    variance = (square - offset.square() + (means - mean).square()).mean(2, keepdim=True)
    scale = norm.weight.view(norm.num_groups, -1) * (variance + norm.eps).rsqrt()
    return scale.flatten(1).float(), norm.bias - (mean * scale).flatten(1).float()


def activated(norm: nn.GroupNorm, maps: Tensor) -> BandStep:
    """Reads bands of `silu(norm(maps))`."""
    pixels, (scale, shift) = maps.permute(0, 2, 3, 1), scale_and_shift(norm, maps)
    return lambda index, rows, band: silu(
        torch.addcmul(shift[index], pixels[index, rows], scale[index], out=band), inplace=True
    )
