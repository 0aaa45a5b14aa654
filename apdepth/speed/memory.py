"""Keeping freed memory for the next layer. glibc would hand it back to the system, which must then clear it again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
STOCK_RESERVE, SMALL_MODEL_RESERVE = 64 << 20, 256 << 20
"""What glibc keeps by itself, and what lets a small model's next call reuse all that it needs."""


def _hold(*_: Any) -> None:
    if _LIBC is not None:
        _LIBC.mallopt(_MMAP_MAX, 0)
        _LIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)


def _release(reserve: int) -> None:
    if _LIBC is not None:
        _LIBC.mallopt(_MMAP_MAX, 65536)
        _LIBC.mallopt(_MMAP_THRESHOLD, 32 << 20)  # glibc no longer adapts it, and this is where it would have ended.
        _LIBC.mallopt(_TRIM_THRESHOLD, reserve)
        if reserve == STOCK_RESERVE:
            _LIBC.malloc_trim(0)


def _release_after_forward(*_: Any) -> None:
    _release(SMALL_MODEL_RESERVE)


@contextmanager
def reusing_memory(reserve: int) -> Iterator[None]:
    """Afterwards the process keeps up to `reserve` bytes that it has freed."""
    _hold()
    try:
        yield
    finally:
        _release(reserve)


def reuse_memory_in(model: nn.Module) -> None:
    """The same, around each forward pass of one small model."""
    model.register_forward_pre_hook(_hold)
    model.register_forward_hook(_release_after_forward, always_call=True)
