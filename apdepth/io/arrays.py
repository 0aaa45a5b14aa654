"""The maps that people pass to a function, as checked arrays."""

from typing import Any

import numpy as np

from apdepth.errors import InputError


def as_plane(values: np.ndarray) -> np.ndarray:
    """Drop batch and channel axes of length 1, leaving HxW."""
    while values.ndim > 2 and 1 in (values.shape[0], values.shape[-1]):
        values = values[..., 0] if values.shape[-1] == 1 else values[0]
    if values.ndim != 2 or values.dtype.kind not in "buif":
        raise InputError(f"a map must be HxW numbers, not {values.dtype} of shape {values.shape}")
    return values


def as_array(values: Any) -> np.ndarray:
    """Take an array, nested lists, a PIL image, or a torch tensor of any type on any device."""
    return np.asarray(values.detach().cpu().float() if hasattr(values, "detach") else values)


def as_map(values: Any, like: np.ndarray | None = None, role: str = "prediction") -> np.ndarray:
    """HxW float32, of the same size as the reference `like`."""
    return _plane(values, like, role).astype(np.float32, copy=False)


def as_mask(values: Any, like: np.ndarray) -> np.ndarray | None:
    return None if values is None else _plane(values, like, "mask").astype(bool, copy=False)


def _plane(values: Any, like: np.ndarray | None, role: str) -> np.ndarray:
    plane = as_plane(as_array(values))
    if like is not None and plane.shape != like.shape:
        raise InputError(f"the {role} has the height and width {plane.shape}, but the ground truth {like.shape}")
    return plane


def require_finite(predicted: np.ndarray) -> None:
    if count := predicted.size - np.count_nonzero(np.isfinite(predicted)):
        raise InputError(f"the prediction is NaN or infinite at {count} pixels that have ground truth")
