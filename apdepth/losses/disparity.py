"""The loss that trains a prior: disparity up to scale, with a true zero."""

import torch
from torch import Tensor

from apdepth.losses.masking import working_dtype

_LOG_OFFSET = 0.08
"""Keeps the logarithm finite at the sky. This and the margin are in units of an image's mean disparity."""
_SKY_MARGIN = 0.3
_FINE_STRIDES, _COARSE_STRIDES = (1, 2, 4), (8, 16)


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    """Of each BxHxW map under its mask, as Bx1x1. It is 0 for an empty mask."""
    return (values * mask).sum((1, 2), keepdim=True) / mask.sum((1, 2), keepdim=True).clamp_min(1)


def _soft_log(disparity: Tensor) -> Tensor:
    return torch.log(disparity.clamp_min(0) + _LOG_OFFSET) + disparity.clamp_max(0) / _LOG_OFFSET


def _gradient_error(error: Tensor, known: Tensor, strides: tuple[int, ...]) -> Tensor:
    terms = []
    for stride in strides:
        coarse, mask = error[:, ::stride, ::stride], known[:, ::stride, ::stride]
        terms.append(_mean(coarse.diff(dim=1).abs(), mask[:, 1:] & mask[:, :-1]))
        terms.append(_mean(coarse.diff(dim=2).abs(), mask[:, :, 1:] & mask[:, :, :-1]))
    return torch.stack(terms).sum(0)


def disparity_loss(prediction: Tensor, target: Tensor, exact: Tensor | bool = True) -> Tensor:
    """Scale-invariant L1 on log disparity, with gradient matching at five scales (Li and Snavely, MegaDepth, 2018).

    Args:
        prediction: BxHxW, from before the prior's last ReLU, which would stop the gradient wherever it shuts.
        target: BxHxW disparity at any scale. NaN is unknown, and 0 is sky. Sky is pushed a margin below 0, so that
            a strange one still comes out as 0.
        exact: For each image, whether its labels' outlines can be trusted. Only then do the three finest scales count.

    Returns:
        The B losses. That of an image with no labeled surface is 0.
    """
    if prediction.ndim != 3 or prediction.shape != target.shape:
        raise ValueError(f"Expected two maps of BxHxW, not {tuple(prediction.shape)} and {tuple(target.shape)}.")
    prediction = prediction.to(working_dtype(prediction))
    known, surface = ~target.isnan(), target > 0
    target = target.to(prediction.dtype).nan_to_num()
    wanted = _soft_log(target / _mean(target, surface).clamp_min(1e-30))
    scale = _mean(prediction.abs(), surface) + 1e-3
    prediction = prediction / scale

    error = (_soft_log(prediction.where(surface, prediction.clamp_min(0))) - wanted) * known
    sample = error.detach().where(surface, torch.nan)[:, ::4, ::4].flatten(1)
    error = error - sample.nanmedian(1).values.nan_to_num()[:, None, None] * surface
    sky_excess = _mean((prediction + _SKY_MARGIN).clamp(0, _SKY_MARGIN) * ~surface, known)
    layout = _mean(error.abs(), known) + 0.5 * (sky_excess + _gradient_error(error, known, _COARSE_STRIDES))
    loss = layout.flatten() + 0.9 * exact * _gradient_error(error, known, _FINE_STRIDES).flatten()

    # Deep scenes would otherwise drown out shallow ones, whose shape matters as much once depth is normalized.
    spread = _mean((wanted - _mean(wanted, known)) ** 2, known).sqrt().flatten()
    scale_drift = scale.log().flatten() ** 2
    return (loss * (0.3 / spread.clamp(0.1, 1)).sqrt() + 0.01 * scale_drift) * surface.flatten(1).any(1)
