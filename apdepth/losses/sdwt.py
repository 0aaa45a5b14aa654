"""The SDWT loss of ApDepth: debiased optimal transport between small windows of two depth maps."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from apdepth.losses.masking import check_shapes, working_dtype
from apdepth.losses.sdwt_plain import plain_sdwt_loss
from apdepth.losses.sdwt_settings import SdwtSettings
from apdepth.speed.cuda.first_use import Kernels

Sums = Callable[[Tensor, Tensor, Tensor, SdwtSettings, bool], tuple[Tensor, Tensor, Tensor]]
_TRITON, _WIDEST_TRITON_WINDOW = Kernels(), 8


def sdwt_loss(prediction: Tensor, target: Tensor, mask: Tensor, **settings: Any) -> Tensor:
    """Spatially debiased window transport between two Bx1xHxW depth maps, normalized to about [-1, 1].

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
        prediction = prediction.to(working_dtype(prediction))
        sums = _kernel_for(prediction, chosen)
        if sums is None:
            return plain_sdwt_loss(prediction, target, mask, chosen)
        with_gradient = prediction.requires_grad and torch.is_grad_enabled()
        return _Sdwt.apply(prediction, target.detach().float(), mask, chosen, with_gradient, sums)


class _Sdwt(torch.autograd.Function):
    """Finds the gradient along with the value, so that nothing but one map is kept for the backward pass."""

    @staticmethod
    def forward(
        context: Any,
        prediction: Tensor,
        target: Tensor,
        mask: Tensor,
        settings: SdwtSettings,
        with_gradient: bool,
        sums: Sums,
    ) -> Tensor:
        total, total_weight, gradient = sums(prediction, target, mask, settings, with_gradient)
        total_weight = total_weight.clamp(min=1)
        context.save_for_backward(gradient.div_(total_weight))
        return total / total_weight

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return context.saved_tensors[0] * upstream, None, None, None, None, None


def _kernel_for(prediction: Tensor, settings: SdwtSettings) -> Sums | None:
    if prediction.dtype != torch.float32 or not settings.fits_float32:
        return None
    if _suits_triton(prediction, settings) and _triton_is_right(settings, prediction.device):
        return _triton_sums
    return _numba_sums if settings.debiased and find_spec("numba") else None


def _suits_triton(prediction: Tensor, settings: SdwtSettings) -> bool:
    return prediction.is_cuda and settings.window_size <= _WIDEST_TRITON_WINDOW and _TRITON.serve(prediction)


def _triton_sums(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    return import_module("apdepth.losses.sinkhorn_triton").triton_sums(*arguments)


def _numba_sums(prediction: Tensor, target: Tensor, mask: Tensor, *options: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Also for a GPU without Triton, where the trip to the CPU costs less than the plain form."""
    compiled_sums = import_module("apdepth.losses.sinkhorn_compiled").compiled_sums
    total, weight, gradient = compiled_sums(prediction.cpu(), target.cpu(), mask.cpu(), *options)
    return total.to(prediction.device), weight.to(prediction.device), gradient.to(prediction.device)


@cache
def _triton_is_right(settings: SdwtSettings, device: torch.device) -> bool:
    found, true, draw = torch.rand(3, 1, 1, 7, 9, generator=torch.Generator().manual_seed(0)).to(device)

    def kernel(prediction: Tensor) -> Tensor:
        total, weight, _ = _triton_sums(prediction, true, draw < 0.8, settings, True)
        return total / weight

    _TRITON.run(kernel, partial(plain_sdwt_loss, target=true, mask=draw < 0.8, settings=settings), settings, found)
    return not _TRITON.failed
