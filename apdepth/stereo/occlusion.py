"""How far the right view confirms each pixel of the left. Maps are Bx1xHxW, and disparity is in pixels."""

import torch
from torch import Tensor

from apdepth.stereo.stereo_ops import horizontal_flow, warp

_AGREEMENT_PIXELS, _AGREEMENT_SHARE = 1.5, 0.03
LEAST_CONFIDENCE = 0.7
"""A pixel below this is occluded or unsure."""
LEAST_CONFIDENT_SHARE = 0.02
"""With fewer confident pixels, a whole map is a guess."""


def _matched_columns(left: Tensor) -> Tensor:
    return torch.arange(left.shape[-1], device=left.device) - left


def _is_in_view(left: Tensor) -> Tensor:
    return _matched_columns(left) >= -0.5


def _tolerance(left: Tensor) -> Tensor:
    return (_AGREEMENT_SHARE * left).clamp(min=_AGREEMENT_PIXELS)


def confidence_from_views(left: Tensor, right: Tensor) -> Tensor:
    """0..1 by the left-right check, for a disparity that was estimated in each view."""
    share = (warp(right, horizontal_flow(-left)) - left).abs() / _tolerance(left)
    return LEAST_CONFIDENCE ** share.square() * _is_in_view(left)


def confidence_from_volume(left: Tensor, probability: Tensor) -> Tensor:
    """The `probability` that a cost volume gives each match, lowered to 0 where a nearer match hides the pixel.

    The right view's disparity is that of the nearest match that lands on each of its pixels. A wrong match can
    confirm itself in that way, so the volume must also be sure of it.
    """
    columns = _matched_columns(left).clamp(min=0)
    right = torch.zeros_like(left)
    for rounded in (columns.floor(), columns.ceil()):  # With one, a slanted surface would have holes.
        right.scatter_reduce_(-1, rounded.long(), left, "amax")
    is_seen = right.gather(-1, columns.round().long()) - left <= _tolerance(left)
    return probability.clamp(0, 1) * (is_seen & _is_in_view(left))
