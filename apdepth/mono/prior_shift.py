"""Where the disparity of a prior with an unknown shift reaches zero, judged by a prior that has none."""

import torch

from apdepth.mono.image_processor import resize
from apdepth.mono.prior_scaling import SKY_RATIO

_GRID = (64, 64)
_ROUNDS = 8
_ERROR_SHARE, _ERROR_OFFSET = 0.2, 0.1
"""The reference may be off by this share of its disparity plus the offset, in units of its nearest disparity."""
_LEAST_CORRELATION = 0.8
"""Maps that agree less still get about the reference's ratio of far to near, and never a negative slope."""


def _weighted_mean(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (weights * values).sum(1, keepdim=True) / weights.sum(1, keepdim=True)


def _line_zero(values: torch.Tensor, reference: torch.Tensor, usable: torch.Tensor) -> torch.Tensor:
    """The intercept of a line from BxN `reference` in [0, 1] to standardized `values`, by reweighted least squares."""
    tolerance = _ERROR_SHARE * (reference + _ERROR_OFFSET)
    weights = usable + 1e-6
    trust = weights / tolerance**2
    for _ in range(_ROUNDS):
        center, reference_center = _weighted_mean(values, weights), _weighted_mean(reference, weights)
        offsets, reference_offsets = values - center, reference - reference_center
        spread = _weighted_mean(offsets**2, weights).sqrt().clamp_min(1e-3)
        reference_spread = _weighted_mean(reference_offsets**2, weights).sqrt().clamp_min(5e-3)
        correlation = _weighted_mean(offsets * reference_offsets, weights) / (spread * reference_spread)
        slope = correlation.clamp_min(_LEAST_CORRELATION) * spread / reference_spread
        misfit = (offsets / slope - reference_offsets) / tolerance
        weights = trust / (1 + misfit**2) ** 2  # Geman and McClure's weights, which ignore what the two dispute.
    return center - slope * reference_center


def remove_shift(disparity: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """Shift Bx1xHxW `disparity`, per image, so that 0 is infinitely far, as it is in the Bx1xhxw `reference`.

    Only that one number comes from the reference. Neither map's scale matters.
    """
    is_cut_off = disparity == 0  # By the prior's last ReLU.
    values, reference, cut_off = (resize(maps, _GRID).flatten(1) for maps in (disparity, reference, is_cut_off.float()))
    level = values.mean(1, keepdim=True)
    unit = (values - level).abs().amax(1, keepdim=True).clamp_min(1e-30)
    reference = reference.clamp_min(0) / reference.amax(1, keepdim=True).clamp_min(1e-30)
    # Depth Anything puts the sky at 0 whatever its shift, so the sky lies off the line.
    usable = (reference > 1 / SKY_RATIO) & (cut_off < 0.01)
    zero = level + unit * _line_zero((values - level) / unit, reference, usable.float())

    # Hardly anything may end up beyond infinity, apart from what was cut off.
    samples = disparity[..., ::3, ::3].flatten(1)
    ranked = torch.where(samples == 0, samples.amax(1, keepdim=True), samples).sort().values
    zero = torch.minimum(zero, ranked[:, ranked.shape[1] // 100, None])
    return (disparity - zero[..., None, None]).clamp_min(0)


def find_sky(disparity: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """Where `disparity` is 0, in the images whose `reference` takes most of that for sky and not for a far wall."""
    is_cut_off = disparity == 0
    cut_off, reference = (resize(maps, _GRID).flatten(1) for maps in (is_cut_off.float(), reference))
    is_far = reference <= reference.amax(1, keepdim=True) / SKY_RATIO
    is_sky = (cut_off * is_far).sum(1) > cut_off.sum(1) / 2
    return is_cut_off & is_sky[:, None, None, None]
