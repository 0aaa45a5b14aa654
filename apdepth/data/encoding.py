"""Pixels as the lossless files that a saved dataset holds. They carry nothing but pixels: no EXIF, XMP or comment."""

import io
import re
from contextlib import suppress

import numpy as np
from PIL import Image

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # The rest are part of the compressed data.
_JPEG_NOTES, _JPEG_END = {*range(0xE0, 0xF0), 0xFE}, b"\xff\xd9"


def _bare_jpeg(content: bytes) -> bytes:
    """Without its application and comment segments, and without what follows its end, as a phone's clip does."""
    kept, position = [content[:2]], 2
    while (marker := _JPEG_MARKER.search(content, position)) and marker[0] != _JPEG_END:
        end = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        kept.append(content[position : marker.start() if marker[0][1] in _JPEG_NOTES else end])
        position = end
    return b"".join([*kept, content[position : marker.start() if marker else position], _JPEG_END])


def _bare_png(content: bytes) -> bytes:
    kept, position, kind = [content[:8]], 8, b""
    while position < len(content) and kind != b"IEND":
        length, kind = int.from_bytes(content[position : position + 4]), content[position + 4 : position + 8]
        if kind in (b"IHDR", b"IDAT", b"IEND"):
            kept.append(content[position : position + length + 12])
        position += length + 12
    return b"".join(kept)


def encode_pixels(pixels: np.ndarray, original: bytes = b"") -> bytes:
    """The photo's `original` file is stripped and kept if that gives just `pixels`, since a new PNG is larger."""
    if strip := {b"\xff\xd8": _bare_jpeg, b"\x89P": _bare_png}.get(original[:2]):
        with suppress(OSError):
            if np.array_equal(np.asarray(Image.open(io.BytesIO(bare := strip(original)))), pixels):
                return bare
    encoded = io.BytesIO()
    if pixels.dtype == np.float32:
        Image.fromarray(pixels).save(encoded, "TIFF", compression="tiff_adobe_deflate")
    else:
        Image.fromarray(pixels).save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()
