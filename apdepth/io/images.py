"""Reading photographs as cameras and editors save them."""

import io
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from apdepth.errors import InputError
from apdepth.io.pixels import array_to_image, to_rgb

pillow_heif.register_heif_opener()

_SUFFIXES_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png",
    "WEBP": ".webp",
    "TIFF": ".tif .tiff",
    "HEIF": ".heic .heif .hif",
    "AVIF": ".avif",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".ppm .pgm .pnm",
    "JPEG2000": ".jp2",
}
IMAGE_SUFFIXES = frozenset(" ".join(_SUFFIXES_BY_FORMAT.values()).split())
MAX_PIXELS = 256_000_000


def read_image(file: str | PathLike[str] | IO[bytes]) -> Image.Image:
    """Decode a photo, by its content and not its name, to upright 8-bit RGB. A bad one raises a `ValueError`."""
    if isinstance(file, str | PathLike):
        with Path(file).open("rb") as stream:
            return read_image(stream)
    try:
        return to_rgb(_decode(file))
    except Exception as error:  # Each decoder fails in its own way on a damaged file.
        raise InputError(f"cannot read {getattr(file, 'name', 'the image')}: {error}") from error


def _decode(stream: IO[bytes]) -> Image.Image:
    try:
        image = Image.open(stream, formats=list(_SUFFIXES_BY_FORMAT))
    except UnidentifiedImageError:
        return _decode_float_tiff(stream)
    _require_bounded(image.width * image.height)
    return image


def _decode_float_tiff(stream: IO[bytes]) -> Image.Image:
    """Pillow has no mode for color in floating point, which editors export as 32-bit TIFF."""
    stream.seek(0)
    if stream.read(2) not in (b"II", b"MM"):
        raise InputError("it is damaged or not an image")
    stream.seek(0)
    import tifffile  # Slow to import, and seldom needed.

    with tifffile.TiffFile(io.BytesIO(stream.read())) as tiff:
        page = tiff.pages.first
        _require_bounded(page.imagewidth * page.imagelength)
        values = page.asarray()
        image = array_to_image(np.moveaxis(values, 0, -1) if page.axes == "SYX" else values)
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image


def _require_bounded(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise InputError(f"it has {pixels / 1e6:.0f} megapixels, and the limit is {MAX_PIXELS / 1e6:.0f}")


def is_image(path: Path) -> bool:
    """Whether a file is meant as a photo, by its name or else by its first bytes."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        # Camera raw files start as TIFF does, and would open as their thumbnail.
        with Image.open(path, formats=["JPEG", "PNG", "WEBP", "HEIF", "AVIF"]):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def read_focal_length(path: Path) -> float | None:
    """In pixels, from the 35 mm equivalent that a camera writes to EXIF. It is wrong for a cropped photo."""
    try:
        with Image.open(path, formats=list(_SUFFIXES_BY_FORMAT)) as image:
            equivalent = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
            return float(equivalent * np.hypot(*image.size) / np.hypot(36, 24)) if equivalent else None
    except UnidentifiedImageError:
        return None
