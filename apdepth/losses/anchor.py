"""Holds an adapting stereo model to what it predicted at the start, most of all where the images cannot teach it."""

import torch
from torch import Tensor

from apdepth.losses.photometric import visibility
from apdepth.stereo.stereo_ops import horizontal_flow

_VISIBLE_WEIGHT = 0.1


def anchor_loss(predicted: Tensor, start: Tensor, scored: Tensor) -> Tensor:
    """The mean of log(1 + change) of Bx2xHxW left and right disparities in pixels. Occluded pixels count in full."""
    left, right = start.chunk(2, 1)
    visible = torch.cat([visibility(horizontal_flow(right)), visibility(horizontal_flow(-left))], 1)
    return ((predicted - start).abs().log1p() * (1 - (1 - _VISIBLE_WEIGHT) * visible) * scored).mean()
