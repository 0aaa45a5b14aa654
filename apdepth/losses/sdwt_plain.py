"""SDWT as the paper states it: log-domain Sinkhorn under autograd.

It serves the settings that the two kernels do not, and is their oracle and baseline.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from apdepth.losses.masking import masked_pair
from apdepth.losses.sdwt_settings import SdwtSettings

WINDOWS_PER_CHUNK = 512


def tile(maps: Tensor, settings: SdwtSettings) -> Tensor:
    """Bx1xHxW maps as one row per window, for all tilings. Border windows are filled with zeros."""
    size, (height, width) = settings.window_size, maps.shape[-2:]
    tilings = []
    for offset in settings.offsets:
        padded = pad(maps[:, 0], (offset, -(width + offset) % size, offset, -(height + offset) % size))
        tilings.append(padded.unflatten(2, (-1, size)).unflatten(1, (-1, size)).transpose(2, 3).reshape(-1, size**2))
    return torch.cat(tilings)


def plain_sdwt_loss(prediction: Tensor, target: Tensor, mask: Tensor, settings: SdwtSettings) -> Tensor:
    predicted, wanted = (tile(maps, settings) for maps in masked_pair(prediction, target.detach(), mask))
    valid = tile(mask, settings)
    counts = valid.sum(1)
    total, total_weight = predicted[:0].sum(), 0
    for count in counts[counts > 0].unique().tolist():
        chosen = counts == count
        slots = valid[chosen].nonzero()[:, 1].view(-1, count)
        group = predicted[chosen].gather(1, slots), wanted[chosen].gather(1, slots), slots
        weight = count if settings.support_weighted else 1
        for chunk in zip(*(part.split(WINDOWS_PER_CHUNK) for part in group), strict=True):
            total = total + weight * checkpoint(_score, *chunk, settings, use_reentrant=False)
        total_weight += weight * len(slots)
    return total / max(1, total_weight)


def _score(predicted: Tensor, wanted: Tensor, slots: Tensor, settings: SdwtSettings) -> Tensor:
    rows, columns = slots // settings.window_size, slots % settings.window_size
    distance = (rows[:, :, None] - rows[:, None]).abs() + (columns[:, :, None] - columns[:, None]).abs()
    spatial = settings.cost_per_pixel * distance.to(predicted.dtype)
    log_mass = -math.log(slots.shape[1])

    def transport(first: Tensor, second: Tensor) -> Tensor:
        cost = ((first[:, :, None] - second[:, None]).square() + settings.epsilon**2).sqrt() - settings.epsilon
        cost = cost + spatial
        log_kernel = -cost / settings.temperature
        log_columns = torch.zeros_like(second)[:, None]
        for _ in range(settings.iterations):
            log_rows = log_mass - (log_kernel + log_columns).logsumexp(2, keepdim=True)
            log_columns = log_mass - (log_kernel + log_rows).logsumexp(1, keepdim=True)
        log_plan = log_kernel + log_rows + log_columns
        return (log_plan.exp() * (cost + settings.temperature * log_plan if settings.debiased else cost)).sum((1, 2))

    scores = transport(predicted, wanted)
    if settings.debiased:
        scores = (scores - transport(predicted, predicted) / 2 - transport(wanted, wanted) / 2).clamp(min=0)
    return scores.sum()
