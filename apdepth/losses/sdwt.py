"""The SDWT loss of ApDepth: debiased optimal transport between small windows of two depth maps."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from apdepth.losses.masking import check_shapes, working_dtype
from apdepth.losses.sdwt_plain import plain_sdwt_loss
from apdepth.losses.sdwt_settings import SdwtSettings
from apdepth.losses.sinkhorn import stays_in_range, tensor_sums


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
        compiles = prediction.is_cpu and prediction.dtype == torch.float32 and settings.debiased
        sums = _compiled_sums() if compiles else tensor_sums
        total, total_weight, gradient = sums(prediction, target, mask, settings, with_gradient)
        total_weight = total_weight.clamp(min=1)
        context.save_for_backward(gradient.div_(total_weight))
        return total / total_weight

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return context.saved_tensors[0] * upstream, None, None, None, None


@cache
def _compiled_sums() -> Callable[..., tuple[Tensor, Tensor, Tensor]]:
    """Numba comes with the `train` extra. Without it, the CPU runs what a GPU runs."""
    return import_module("apdepth.losses.sinkhorn_compiled").compiled_sums if find_spec("numba") else tensor_sums
