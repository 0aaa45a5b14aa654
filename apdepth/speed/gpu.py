"""Half-precision arithmetic and compiled blocks, for the full-size models on a GPU."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn


def use_half_arithmetic(model: nn.Module, device_type: str = "cuda") -> None:
    """Run inference under float16 autocast and channels-last, and again in float32 for an input that overflows.

    The weights stay float32. bfloat16 would not overflow, but its 8 bits leave visible steps in a depth map.
    """
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    model.forward = partial(_half_forward, model, device_type)


def _half_forward(model: nn.Module, device_type: str, inputs: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    forward = partial(type(model).forward, model, inputs, *args, **kwargs)
    is_plain = not (torch.is_grad_enabled() or torch.is_autocast_enabled(device_type) or torch.jit.is_tracing())
    if is_plain and (inputs.device.type, inputs.dtype) == (device_type, torch.float32):
        with torch.autocast(device_type, torch.float16):
            output = forward()
        is_tensor = isinstance(output, torch.Tensor)
        if (output if is_tensor else output[0]).isfinite().all():
            return output.float() if is_tensor else output
    return forward()


_REPEATED_BLOCKS = {"Dinov2Layer", "BasicTransformerBlock", "ResnetBlock2D"}


def can_compile(device: torch.device) -> bool:
    return device.type == "cuda" and find_spec("triton") is not None


def compile_blocks(model: nn.Module, backend: Any = "inductor") -> None:
    """Compile the blocks that a network repeats, with free height and width so that a new size reuses the code."""
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 64)  # One entry for each width.
    for module in model.modules():
        if _REPEATED_BLOCKS & {base.__name__ for base in type(module).__mro__}:
            module.compile(dynamic=True, backend=backend)
