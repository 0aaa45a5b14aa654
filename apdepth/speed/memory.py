"""Keeping freed memory for the next layer. glibc would hand it back to the system, which must then clear it again."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Have glibc keep up to 256 MB of freed memory, which speeds up a model on the CPU.

    This changes the whole process, so it is for programs and not for library calls.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 256 << 20)
