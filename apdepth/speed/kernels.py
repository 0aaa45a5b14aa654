"""Two private kernels of torch's CPU build, and a trial of whether this machine has them and gains from them."""

import time
from collections.abc import Callable
from functools import cache

import torch
from torch.nn.functional import conv2d, linear

Kernel = Callable[[], torch.Tensor]


def is_plain_cpu_inference(inputs: torch.Tensor) -> bool:
    return (
        inputs.is_cpu
        and inputs.dtype == torch.float32
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        and not (torch.compiler.is_compiling() or torch.jit.is_tracing())
    )


def winograd(image: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """A 3x3 convolution of one image with a fifth of the multiplications. It pads the columns but not the rows."""
    return torch._nnpack_spatial_convolution(image.contiguous(), weight.contiguous(), bias, [0, 1])


def onednn_linear(
    inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, gelu: bool = False
) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(
        inputs, weight, bias, *(("gelu", [], "none") if gelu else ("none", [], ""))
    )


def _seconds(kernel: Kernel) -> float:
    start = time.perf_counter()
    kernel()
    return time.perf_counter() - start


def _wins(candidate: Kernel, stock: Kernel, margin: float) -> bool:
    try:
        if not torch.allclose(candidate(), stock(), atol=1e-2):
            return False
    except (AttributeError, RuntimeError):
        return False
    ours, theirs = zip(*((_seconds(candidate), _seconds(stock)) for _ in range(7)), strict=True)
    return min(ours) * margin < min(theirs)


def _noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@cache
def winograd_wins() -> bool:
    image, weight = _noise(1, 128, 26, 48), _noise(128, 128, 3, 3)
    return torch._nnpack_available() and _wins(
        lambda: winograd(image, weight, None), lambda: conv2d(image, weight, padding=(0, 1)), margin=1.1
    )


@cache
def onednn_linear_wins() -> bool:
    inputs, weight = _noise(512, 1024), _noise(1024, 1024)
    return _wins(lambda: onednn_linear(inputs, weight, None), lambda: linear(inputs, weight), margin=1)
