"""Memory for large maps on the CPU.

The system clears every page that a process touches anew, which can cost more than the layer that writes it. So large
maps lie in NumPy's huge pages, and one pass of a model uses them again. The process's allocator is left as it is.
"""

import math
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LARGE, _MOST_WASTE = 2**18, 4
_ALIGNMENT = 64
"""As torch's own. MKL's speed and its last bits depend on it."""
_SPARE: ContextVar[list[np.ndarray] | None] = ContextVar("spare", default=None)


def _allocate(count: int) -> np.ndarray:
    block = np.empty(count + _ALIGNMENT // 4, np.float32)
    start = -block.ctypes.data % _ALIGNMENT // 4
    return block[start : start + count]


def _take(spare: list[np.ndarray], count: int) -> np.ndarray:
    fitting = [index for index, block in enumerate(spare) if count <= len(block) <= _MOST_WASTE * count]
    if fitting:
        return spare.pop(min(fitting, key=lambda index: len(spare[index])))
    spare[:] = [block for block in spare if len(block) > count]  # Keeps the peak near what the pass needs.
    return _allocate(count)


def _give_back(block: np.ndarray) -> None:
    if (spare := _SPARE.get()) is not None:
        spare.append(block)


def new_floats(*shape: int) -> Tensor:
    """`torch.empty` in float32."""
    count, spare = math.prod(shape), _SPARE.get()
    if count < _LARGE:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    block = _allocate(count) if spare is None else _take(spare, count)
    values = block[:count].reshape(shape)
    weakref.finalize(values, _give_back, block)  # The tensor and all its views keep `values` alive.
    return torch.from_numpy(values)


def call_recycling(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Call `function`, and let `new_floats` use freed maps again until it returns."""
    token = _SPARE.set([])
    try:
        return function(*args, **kwargs)
    finally:
        _SPARE.reset(token)
