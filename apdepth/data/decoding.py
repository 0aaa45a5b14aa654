"""Reading and checking the files of one sample."""

from typing import IO

import numpy as np

from apdepth.errors import InputError
from apdepth.io.images import read_image
from apdepth.io.maps import read_map


def read_photo(stream: IO[bytes]) -> np.ndarray:
    return np.array(read_image(stream))


def require_same_size(pixels: np.ndarray, stream: IO[bytes], image: np.ndarray, image_stream: IO[bytes]) -> np.ndarray:
    """Return `pixels`, read from `stream`, if it is as large as the sample's main image."""
    if pixels.shape[:2] != image.shape[:2]:
        raise InputError(
            f"sizes differ: {stream.name} is {pixels.shape[1]} wide and {pixels.shape[0]} high, "
            f"but {image_stream.name} is {image.shape[1]} wide and {image.shape[0]} high"
        )
    return pixels


def read_mask(stream: IO[bytes], image: np.ndarray, image_stream: IO[bytes]) -> np.ndarray:
    return require_same_size(read_map(stream, as_gray=True), stream, image, image_stream)


def typical_value(values: np.ndarray, valid: np.ndarray) -> float | None:
    """The median of a few thousand of the valid values, which is enough to judge their unit."""
    known = values[valid]
    return float(np.median(known[:: known.size // 2000 + 1])) if known.size else None
