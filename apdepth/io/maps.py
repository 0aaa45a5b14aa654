"""Reading depth maps, disparity maps and masks."""

from typing import IO

import numpy as np
import tifffile
from PIL import ExifTags, Image, UnidentifiedImageError

from apdepth.errors import InputError
from apdepth.io.arrays import as_plane
from apdepth.io.orientation import read_orientation, turn_like_photo, upright
from apdepth.io.units import is_measured

ARRAY_SUFFIXES = frozenset({".npy", ".pfm"})
_SCALE_THAT_NEEDS_16_BITS = 100


def _decode(stream: IO[bytes], as_gray: bool) -> tuple[np.ndarray, int | None]:
    """The stored values, and their EXIF orientation if the file has that tag."""
    signature = stream.read(6)
    stream.seek(0)
    if signature == np.lib.format.MAGIC_PREFIX:
        return np.load(stream, allow_pickle=False), None
    try:
        image = Image.open(stream, formats=["PNG", "PPM", "TIFF"])
    except UnidentifiedImageError:
        if signature[:2] not in (b"II", b"MM"):
            raise InputError("it is damaged, or not a PNG, TIFF, PGM, PFM or .npy file") from None
        stream.seek(0)
        with tifffile.TiffFile(stream) as tiff:  # Pillow has no mode for 16- and 64-bit floats.
            return tiff.asarray(), tiff.pages.first.tags.valueof("Orientation")
    is_tagged = ExifTags.Base.Orientation in image.getexif()
    image.load()  # A TIFF turns itself upright here, and drops its tag.
    tag = read_orientation(image) if is_tagged else None
    if image.mode == "P" or len(image.getbands()) > 1:
        if not as_gray:
            raise InputError(f"it is a color picture (mode {image.mode}), not one channel of measurements")
        return np.asarray(image.convert("L")), tag
    return np.asarray(image), tag


def read_tagged_map(stream: IO[bytes], as_gray: bool = False) -> tuple[np.ndarray, bool]:
    """The values of `read_map`, and whether the file says which way up they are."""
    try:
        values, tag = _decode(stream, as_gray)
        return upright(as_plane(values), tag or 1), tag is not None
    except MemoryError:
        raise
    except Exception as error:  # Each decoder fails in its own way on a damaged file.
        raise InputError(f"cannot read {stream.name}: {error}") from error


def read_map(
    stream: IO[bytes], as_gray: bool = False, *, photo: np.ndarray | None = None, orientation: int = 1
) -> np.ndarray:
    """The upright HxW values of a PNG, TIFF, PGM, PFM or `.npy` file. Color is refused unless `as_gray`.

    A file with no EXIF orientation of its own follows the upright `photo`, which was stored with `orientation`.
    """
    values, is_tagged = read_tagged_map(stream, as_gray)
    if is_tagged or photo is None or orientation == 1:
        return values
    return turn_like_photo(values, photo, orientation, stream.name)


def known_values(stored: np.ndarray, scale: float) -> np.ndarray:
    """`stored / scale` as float32, with 0 wherever there is no measurement."""
    values = np.divide(stored, scale, dtype=np.float32)
    values[~is_measured(stored)] = 0
    return values


def scaled_values(stored: np.ndarray, scale: float | None, name: str, scale_option: str) -> np.ndarray:
    """`known_values` of a map whose `scale`, in stored units per meter or pixel, is needed unless it holds floats."""
    if scale is None and stored.dtype.kind != "f":
        raise InputError(
            f"{name} holds integers, whose unit is not known. Give {scale_option}, the number that they are "
            "divided by (1000 for millimeters, 256 for KITTI's PNGs)."
        )
    if stored.dtype == np.uint8 and (scale or 1) >= _SCALE_THAT_NEEDS_16_BITS:
        raise InputError(f"{name} has only 8 bits, too few for a scale of {scale:g}. Is it a preview?")
    return known_values(stored, scale or 1)
