"""Pixels as the lossless files that a saved dataset holds."""

import io

import numpy as np
from PIL import ExifTags, Image


def _shows_as_is(original: io.BytesIO, pixels: np.ndarray) -> bool:
    """Whether any reader would get `pixels` from the original file, which is then smaller than a new PNG."""
    if original.read(3) not in (b"\xff\xd8\xff", b"\x89PN"):
        return False
    image = Image.open(original)
    is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return image.mode == "RGB" and image.size == pixels.shape[1::-1] and is_upright and not image.has_transparency_data


def encode_pixels(pixels: np.ndarray, original: io.BytesIO | None = None) -> bytes:
    if original and _shows_as_is(original, pixels):
        return original.getvalue()
    encoded = io.BytesIO()
    if pixels.dtype == np.float32:
        Image.fromarray(pixels).save(encoded, "TIFF", compression="tiff_adobe_deflate")
    else:
        Image.fromarray(pixels).save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()
