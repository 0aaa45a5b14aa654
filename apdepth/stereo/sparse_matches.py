"""Matches a few hundred corners anywhere in the other view, with no model and no assumption about the rig."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from apdepth.speed.buffers import new_floats
from apdepth.stereo.stereo_ops import resize_view

_COARSE_PIXELS, _CORNERS = 30_000, 256
_COARSE_RADIUS, _FINE_RADIUS, _PEAK_RADIUS = 4, 7, 2
_FLAT = 0.004
"""A patch whose gray values spread less than this is noise."""
_LEAST_SIMILARITY = 0.75
_DISTINCTNESS = 0.6
"""The best match's dissimilarity must be below this share of its nearest rival's."""


def _patches(image: Tensor, centers: Tensor, radius: int) -> Tensor:
    """NxKxK windows of an HxW image around Nx2 (row, column), with the border repeated."""
    offsets = torch.arange(-radius, radius + 1)
    rows, columns = ((centers[:, axis, None] + offsets).clamp(0, image.shape[axis] - 1) for axis in (0, 1))
    return image[rows[:, :, None], columns[:, None]]


def _descriptors(patches: Tensor) -> Tensor:
    """The product of two of these is their normalized cross-correlation."""
    flat = patches.clone(memory_format=torch.contiguous_format).flatten(-2)
    flat -= flat.mean(-1, keepdim=True)
    return flat.mul_(1 / flat.norm(dim=-1, keepdim=True).clamp_(min=_FLAT * patches.shape[-1]))


def _every_descriptor(images: Tensor, radius: int) -> Tensor:
    return _descriptors(images.unfold(-2, 2 * radius + 1, 1).unfold(-2, 2 * radius + 1, 1))


def _position(index: Tensor, width: int) -> Tensor:
    return torch.stack([index // width, index % width], -1)


def _corners(image: Tensor) -> Tensor:
    """In each cell of a grid, the point whose gradients are strong in both directions (Shi and Tomasi, 1994)."""
    down, across = torch.gradient(image)
    products = torch.stack([across * across, down * down, across * down])
    xx, yy, xy = F.avg_pool2d(products[:, 2:-2, 2:-2], 2 * _COARSE_RADIUS - 3, 1)
    strength = xx + yy - ((xx - yy).square() + 4 * xy.square()).sqrt()
    cell = max(2, round(math.sqrt(strength.numel() / _CORNERS)))
    _, index = F.max_pool2d(strength[None], cell, ceil_mode=True, return_indices=True)
    return _position(index.flatten(), strength.shape[1]) + _COARSE_RADIUS


def _search(wanted: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """Where each of the NxC descriptors is best among the HxWxC candidates, and whether it is clearly so."""
    similarity = new_floats(*candidates.shape[:2], len(wanted))
    torch.bmm(candidates, wanted.T.expand(len(candidates), -1, -1), out=similarity)
    # Finding the row first is several times quicker than one search with indices.
    row_bests, each = similarity.amax(1), torch.arange(len(wanted))
    best, rows = row_bests.max(0)
    found = torch.stack([rows, similarity[rows, :, each].argmax(1)], 1)
    near_rows = (rows[:, None] + torch.arange(-_PEAK_RADIUS, _PEAK_RADIUS + 1)).clamp(0, len(similarity) - 1)
    on_peak = (torch.arange(similarity.shape[1]) - found[:, 1:]).abs() <= _PEAK_RADIUS
    beside_peak = similarity[near_rows, :, each[:, None]].masked_fill_(on_peak[:, None], -1)
    rival = row_bests.T.scatter(1, near_rows, beside_peak.amax(2)).amax(1)
    return found, (best > _LEAST_SIMILARITY) & (1 - best < _DISTINCTNESS * (1 - rival))


def _match_anywhere(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    corners, candidates = _corners(left), _every_descriptor(right, _COARSE_RADIUS)
    found, sure = _search(_descriptors(_patches(left, corners, _COARSE_RADIUS)), candidates)
    return corners[sure], found[sure] + _COARSE_RADIUS


def match_corners(left: Tensor, right: Tensor) -> Tensor:
    """Nx2 whole pixels: how far (up, left) each matched corner of the HxW gray `left` lies in `right`."""
    factor = math.ceil(math.sqrt(left.numel() / _COARSE_PIXELS))
    size = [side // factor for side in left.shape]
    if min(size) <= 2 * _COARSE_RADIUS + 1:
        return torch.zeros(0, 2)
    views = torch.stack([left, right])[:, None, : size[0] * factor, : size[1] * factor]
    starts, ends = (points * factor + factor // 2 for points in _match_anywhere(*resize_view(views, size)[:, 0]))
    candidates = _every_descriptor(_patches(right, ends, _FINE_RADIUS + factor), _FINE_RADIUS).flatten(1, 2)
    best, index = (_descriptors(_patches(left, starts, _FINE_RADIUS))[:, None] @ candidates.mT)[:, 0].max(1)
    ends += _position(index, 2 * factor + 1) - factor
    return (starts - ends)[best > _LEAST_SIMILARITY].float()
