"""Keeping freed memory for the next layer. glibc would hand it back to the system, which must then clear it again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_DURING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1}
# Setting one threshold stops glibc from adapting the other, so that one is put where it would have ended.
_AFTER = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 256 << 20}
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _configure(settings: dict[int, int]) -> None:
    for parameter, value in settings.items():
        if _LIBC is not None:
            _LIBC.mallopt(parameter, value)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Afterwards the process keeps up to 256 MB that it has freed."""
    _configure(_DURING)
    try:
        yield
    finally:
        _configure(_AFTER)
