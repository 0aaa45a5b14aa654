"""Where, and in which precision, a model is loaded."""

import warnings

import torch

from apdepth.errors import InputError

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
_DTYPES |= {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def resolve_device(device: str | torch.device | None) -> torch.device:
    """`None` is the best device that works."""
    if device is not None:
        return _checked(device)
    try:
        return _checked("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    except InputError as error:
        warnings.warn(f"{error} Using the CPU.", stacklevel=2)
        return torch.device("cpu")


def _checked(device: str | torch.device) -> torch.device:
    try:
        return torch.ones(1, device=device).device  # Runs a kernel, which fails on a GPU that is too old.
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        if str(device).startswith("cuda"):
            cause += ". An older GPU or driver needs another build of torch, from pytorch.org"
        raise InputError(f"The device {str(device)!r} is not available: {cause}.") from error


def resolve_dtype(dtype: str | torch.dtype | None) -> torch.dtype:
    name = str(dtype or "float32").removeprefix("torch.")
    if name not in _DTYPES:
        raise InputError(f"`dtype` must be float32, float16 or bfloat16, not {name}.")
    return _DTYPES[name]
