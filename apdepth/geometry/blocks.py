"""Arithmetic on a large map is about three times faster in blocks whose temporaries stay in the processor's cache."""

from collections.abc import Iterator

_BLOCK_SIZE = 30_000


def blocks(length: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_SIZE) for start in range(0, length, _BLOCK_SIZE))
