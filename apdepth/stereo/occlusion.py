"""Which pixels of the left view the right one does not confirm. Maps are Bx1xHxW, and disparity is in pixels."""

import torch
from torch import Tensor

from apdepth.stereo.stereo_ops import horizontal_flow, warp

_AGREEMENT_PIXELS, _AGREEMENT_SHARE = 1.5, 0.03
_LEAST_CONFIDENCE = 0.7


def _matched_columns(left: Tensor) -> Tensor:
    return torch.arange(left.shape[-1], device=left.device) - left


def _unconfirmed(left: Tensor, gap: Tensor) -> Tensor:
    return (gap > (_AGREEMENT_SHARE * left).clamp(min=_AGREEMENT_PIXELS)) | (_matched_columns(left) < -0.5)


def views_disagree(left: Tensor, right: Tensor) -> Tensor:
    """The left-right check, for a disparity that was estimated in each view."""
    return _unconfirmed(left, (warp(right, horizontal_flow(-left)) - left).abs())


def hidden_or_unsure(left: Tensor, confidence: Tensor) -> Tensor:
    """The same check from one cost volume.

    The right view's disparity is that of the nearest match that lands on each of its pixels. A wrong match can
    confirm itself in that way, so the volume must also be sure of it.
    """
    columns = _matched_columns(left).clamp(min=0)
    right = torch.zeros_like(left)
    for rounded in (columns.floor(), columns.ceil()):  # With one, a slanted surface would have holes.
        right.scatter_reduce_(-1, rounded.long(), left, "amax")
    return _unconfirmed(left, right.gather(-1, columns.round().long()) - left) | (confidence < _LEAST_CONFIDENCE)
