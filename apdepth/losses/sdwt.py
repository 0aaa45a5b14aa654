"""The SDWT loss of ApDepth: debiased optimal transport between small windows of two depth maps."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from apdepth.losses.masking import check_shapes, working_dtype
from apdepth.losses.sdwt_plain import plain_sdwt_loss
from apdepth.losses.sdwt_settings import SdwtSettings
from apdepth.losses.sinkhorn import score_windows, stays_in_range
from apdepth.losses.windows import tile, window_origins

# Both count pixel pairs. A CPU wants chunks that fit its cache and little padding; a GPU wants few, large launches.
_CHUNK = {"cpu": 2**17, "gpu": 2**24}
_PADDING_WORTH_A_CHUNK = {"cpu": 2**13, "gpu": 2**23}


def sdwt_loss(prediction: Tensor, target: Tensor, mask: Tensor, **settings: Any) -> Tensor:
    """Spatially debiased window transport between two Bx1xHxW depth maps, normalised to about [-1, 1].

    Each window scores max(0, OT(prediction, target) - OT(prediction, prediction) / 2 - OT(target, target) / 2), where
    OT is entropic optimal transport between its valid pixels. Moving mass costs the difference in depth plus a little
    for the distance, so an edge that is one pixel off costs less than a blurred one. The loss is the mean score over
    the batch, weighted by the count of valid pixels.

    Args:
        prediction: The only argument that gets a gradient.
        target: Outside the mask, it and the prediction may hold anything, NaN included.
        mask: Boolean, True where the target is known. An empty mask gives 0.
        settings: The fields of `SdwtSettings`. The defaults are the paper's.

    Example:
        >>> target = torch.zeros(1, 1, 10, 10)
        >>> round(sdwt_loss(target + 0.5, target, target == 0).item(), 3)
        0.499
    """
    check_shapes(prediction, target, mask)
    if prediction.shape[1] != 1:
        raise ValueError(f"SDWT compares one-channel maps, Bx1xHxW, not {tuple(prediction.shape)}.")
    chosen = SdwtSettings(**settings)
    with torch.autocast(prediction.device.type, enabled=False):
        dtype = working_dtype(prediction)
        if not stays_in_range(chosen, dtype):
            return plain_sdwt_loss(prediction, target, mask, chosen)
        with_gradient = prediction.requires_grad and torch.is_grad_enabled()
        return _Sdwt.apply(prediction.to(dtype), target.detach().to(dtype), mask, chosen, with_gradient)


class _Sdwt(torch.autograd.Function):
    """Finds the gradient along with the value, so that nothing but one map is kept for the backward pass."""

    @staticmethod
    def forward(
        context: Any, prediction: Tensor, target: Tensor, mask: Tensor, settings: SdwtSettings, with_gradient: bool
    ) -> Tensor:
        predicted, wanted = prediction.flatten(), target.flatten()
        gradient = torch.zeros_like(predicted)
        total, total_weight = predicted.new_zeros(2)
        for pixels, mass, distance in _chunks(mask, settings, prediction.dtype):
            scores, slopes = score_windows(
                predicted.take(pixels), wanted.take(pixels), mass, distance, settings, with_gradient
            )
            counts = mass.sum(0)
            weights = counts if settings.support_weighted else torch.ones_like(counts)
            total = total + (scores * weights / counts).sum()
            total_weight = total_weight + weights.sum()
            if slopes is not None:
                gradient.index_add_(0, pixels.flatten(), slopes.mul_(weights / counts).flatten())
        total_weight = total_weight.clamp(min=1)
        context.save_for_backward(gradient.div_(total_weight).view(prediction.shape))
        return total / total_weight

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return context.saved_tensors[0] * upstream, None, None, None, None


def _chunks(mask: Tensor, settings: SdwtSettings, dtype: torch.dtype) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Windows of like size: the flat indices of their valid pixels (NxW), the masses, and the distances between them.

    A window with fewer than N pixels repeats its last one, with no mass. The device is waited for only before the loop.
    """
    side, device = settings.window_size, mask.device
    kind = "cpu" if device.type == "cpu" else "gpu"
    valid = tile(mask, settings)
    counts = valid.sum(1, dtype=torch.int32)
    starts = counts.cumsum(0) - counts
    valid_slots = valid.flatten().nonzero()[:, 0].remainder_(side**2)
    origins = window_origins(mask, settings)
    histogram = counts.bincount().tolist()
    fullest_first = counts.neg().argsort(stable=True)

    every_slot = torch.arange(side**2, device=device)
    rows, columns = every_slot // side, every_slot % side
    offsets = rows * mask.shape[-1] + columns
    distances = ((rows[:, None] - rows).abs() + (columns[:, None] - columns).abs()).to(dtype)

    done = 0
    for size, length in _groups(histogram, _PADDING_WORTH_A_CHUNK[kind]):
        ranks = every_slot[:size, None]
        for windows in fullest_first[done : done + length].tensor_split(-(-length * size**2 // _CHUNK[kind])):
            count = counts[windows]
            slots = valid_slots.take(starts[windows] + ranks.minimum(count - 1))
            done += len(windows)
            if size == side**2 and done <= histogram[size]:
                distance = distances[:, :, None]
            else:
                row, column = rows.to(dtype).take(slots), columns.to(dtype).take(slots)
                distance = (row[:, None] - row).abs_().add_((column[:, None] - column).abs_())
            yield origins[windows] + offsets.take(slots), (ranks < count).to(dtype), distance


def _groups(histogram: list[int], affordable_padding: int) -> list[list[int]]:
    """[pixels per window, windows], fullest first. Windows join a fuller group where padding them is cheaper."""
    groups: list[list[int]] = []
    for size in range(len(histogram) - 1, 0, -1):
        if groups and histogram[size] * (groups[-1][0] ** 2 - size**2) <= affordable_padding:
            groups[-1][1] += histogram[size]
        else:
            groups.append([size, histogram[size]])
    return groups
