"""Reading depth maps, disparity maps and masks."""

from typing import IO

import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError

from apdepth.errors import InputError

ARRAY_SUFFIXES = frozenset({".npy", ".pfm"})
_SCALE_THAT_NEEDS_16_BITS = 100


def _decode(stream: IO[bytes], as_gray: bool) -> np.ndarray:
    signature = stream.read(6)
    stream.seek(0)
    if signature == np.lib.format.MAGIC_PREFIX:
        return np.load(stream, allow_pickle=False)
    try:
        image = Image.open(stream, formats=["PNG", "PPM", "TIFF"])
    except UnidentifiedImageError:
        if signature[:2] not in (b"II", b"MM"):
            raise InputError("it is damaged, or not a PNG, TIFF, PGM, PFM or .npy file") from None
        stream.seek(0)
        return tifffile.imread(stream)  # Pillow has no mode for 16- and 64-bit floats.
    if image.mode == "P" or len(image.getbands()) > 1:
        if not as_gray:
            raise InputError(f"it is a color picture (mode {image.mode}), not one channel of measurements")
        return np.asarray(image.convert("L"))
    return np.asarray(image)


def as_plane(values: np.ndarray) -> np.ndarray:
    """Drop batch and channel axes of length 1, leaving HxW."""
    while values.ndim > 2 and 1 in (values.shape[0], values.shape[-1]):
        values = values[..., 0] if values.shape[-1] == 1 else values[0]
    if values.ndim != 2 or values.dtype.kind not in "buif":
        raise InputError(f"a map must be HxW numbers, not {values.dtype} of shape {values.shape}")
    return values


def read_map(stream: IO[bytes], as_gray: bool = False) -> np.ndarray:
    """The stored HxW values of a PNG, TIFF, PGM, PFM or `.npy` file. Color is refused unless `as_gray`."""
    try:
        return as_plane(_decode(stream, as_gray))
    except Exception as error:  # Each decoder fails in its own way on a damaged file.
        raise InputError(f"cannot read {stream.name}: {error}") from error


def known_values(stored: np.ndarray, scale: float) -> np.ndarray:
    """`stored / scale` as float32, with 0 wherever the value is not a finite positive number."""
    values = np.divide(stored, scale, dtype=np.float32)
    if stored.dtype.kind != "u":
        values[~((values > 0) & (values < np.inf))] = 0
    return values


def read_measurements(stream: IO[bytes], scale: float | None, scale_option: str) -> np.ndarray:
    """Depth or disparity as float32, 0 where unknown. `scale` is stored units per meter or pixel; floats need none."""
    stored = read_map(stream)
    if scale is None and stored.dtype.kind != "f":
        raise InputError(
            f"{stream.name} holds integers, whose unit is not known. Give {scale_option}, the number that they are "
            "divided by (1000 for millimeters, 256 for KITTI's PNGs), as an option or in metadata.jsonl."
        )
    if stored.dtype == np.uint8 and (scale or 1) >= _SCALE_THAT_NEEDS_16_BITS:
        raise InputError(f"{stream.name} has only 8 bits, too few for {scale_option} {scale:g}. Is it a preview?")
    return known_values(stored, scale or 1)
