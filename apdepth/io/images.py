"""Reading photographs as cameras and editors save them."""

import importlib
import importlib.util
import io
import math
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Union

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from apdepth.errors import InputError
from apdepth.io.downloads import download, is_url
from apdepth.io.pixels import samples_to_rgb, to_rgb, white_level, wide_samples

if TYPE_CHECKING:
    import torch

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

# This file travels with saved pipelines, where a plain import would make loading depend on the plugin.
if importlib.util.find_spec("pillow_heif"):
    importlib.import_module("pillow_heif").register_heif_opener()
else:
    del _SUFFIXES_BY_FORMAT["HEIF"]

ImageSource = Union[str, PathLike[str], IO[bytes], Image.Image, np.ndarray, "torch.Tensor"]


@dataclass(frozen=True)
class LoadedImage:
    """A photo, and what its EXIF says of the camera."""

    image: Image.Image
    """Upright 8-bit RGB."""
    orientation: int = 1
    """The EXIF orientation, from 1 to 8, that has been applied to `image`."""
    focal_length: float | None = None
    """In pixels, from the 35 mm equivalent. It is wrong for a cropped photo."""


def read_image(source: ImageSource) -> Image.Image:
    """Any one image as upright 8-bit RGB.

    Args:
        source: A path, an http(s) URL, a binary stream, a PIL image, an HxW[xC] array or a [Cx]HxW tensor. Files are
            decoded by their content and not their name. Arrays and tensors span 0..1 if they are floats, 0..65535 if
            they are uint16, and else 0..255.

    Raises:
        InputError: The file is damaged or too large, or the values lie outside their range.

    Example:
        >>> read_image(np.full((2, 3), 0.2)).getpixel((0, 0))
        (51, 51, 51)
    """
    return load_image(source).image


def load_image(source: ImageSource) -> LoadedImage:
    """`read_image`, with the orientation and focal length from the same decode."""
    return load_images([source])[0]


def load_images(sources: Iterable[ImageSource]) -> list[LoadedImage]:
    """`load_image` for the views of one scene. Files of more than 8 bits are scaled alike."""
    decoded = [decode_image(source) for source in sources]
    white = max((each.white for each in decoded), default=1)
    return [LoadedImage(each.to_rgb(white), each.orientation, each.focal_length) for each in decoded]


@dataclass(frozen=True)
class DecodedImage:
    """Upright RGB, or the samples of a file of more than 8 bits, with the white level that they alone suggest."""

    pixels: Image.Image | np.ndarray
    white: int = 1
    orientation: int = 1
    focal_length: float | None = None

    def to_rgb(self, white: int) -> Image.Image:
        if isinstance(self.pixels, Image.Image):
            return self.pixels
        return samples_to_rgb(self.pixels, white)


def decode_image(source: ImageSource) -> DecodedImage:
    if is_url(source):
        return _decode_named(io.BytesIO(download(str(source))), source)
    if isinstance(source, str | PathLike):
        with Path(source).open("rb") as stream:
            return _decode_named(stream, source)
    if isinstance(source, Image.Image) or hasattr(source, "read"):
        return _decode_named(source, getattr(source, "name", None) or getattr(source, "filename", None) or "the image")
    return DecodedImage(to_rgb(source))


def _decode_named(source: Any, name: object) -> DecodedImage:
    try:
        return _decode_pillow(source) if isinstance(source, Image.Image) else _decode_stream(source)
    except MemoryError:
        raise
    except Exception as error:  # Each decoder fails in its own way on a damaged file.
        raise InputError(f"cannot read {name}: {error}") from error


def _decode_stream(stream: IO[bytes]) -> DecodedImage:
    try:
        image = Image.open(stream, formats=list(_SUFFIXES_BY_FORMAT))
    except UnidentifiedImageError:
        return _decode_tiff(stream)
    _require_bounded(image.width * image.height)
    return _decode_tiff(stream) if _has_wide_planes(image) else _decode_pillow(image)


def _has_wide_planes(image: Image.Image) -> bool:
    """Pillow garbles an uncompressed TIFF that stores its 16-bit colors one after the other."""
    tags = getattr(image, "tag_v2", {})
    is_planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and image.mode.startswith("RGB")
    return is_planar and image.info["compression"] == "raw" and tags[ExifTags.Base.BitsPerSample][0] > 8


def _decode_pillow(image: Image.Image) -> DecodedImage:
    # A TIFF forgets its orientation as it loads, and a PNG that loads to look for EXIF loses its low bytes.
    samples = wide_samples(image) if image.format == "PNG" else None
    exif = image.getexif() if samples is None else Image.Image.getexif(image)
    orientation = image.info.get("original_orientation") or exif.get(ExifTags.Base.Orientation, 1)
    equivalent = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
    focal_length = None
    if isinstance(equivalent, int) and equivalent > 0:
        focal_length = equivalent * math.hypot(*image.size) / math.hypot(36, 24)
    samples = wide_samples(image) if samples is None else samples
    pixels, white = (to_rgb(image), 1) if samples is None else (samples, white_level(samples))
    if image.format == "JPEG2000" and samples is None and 0 < np.asarray(pixels).max() < 64:  # Only high bytes.
        raise InputError("it is nearly black, as 10 or 12 bits of color in a 16-bit JPEG 2000 are. Save it as PNG")
    return DecodedImage(pixels, white, orientation if orientation in range(1, 9) else 1, focal_length)


def _decode_tiff(stream: IO[bytes]) -> DecodedImage:
    """Pillow has no mode for color in floating point, which editors export as 32-bit TIFF."""
    stream.seek(0)
    if stream.read(2) not in (b"II", b"MM"):
        raise InputError("it is damaged or not an image")
    stream.seek(0)
    with importlib.import_module("tifffile").TiffFile(io.BytesIO(stream.read())) as tiff:  # Slow to import.
        page = tiff.pages.first
        _require_bounded(page.imagewidth * page.imagelength)
        samples = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
        image = samples_to_rgb(samples, white_level(samples))
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return _decode_pillow(image)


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
