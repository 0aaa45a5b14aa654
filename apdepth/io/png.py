"""Quick PNGs of smooth maps. Pillow tries several filters on every row, which takes twice as long as compressing."""

import struct
import zlib

import numpy as np
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_FORMS = {"L": (8, 0), "I;16": (16, 0), "RGB": (8, 2)}
"""Bit depth and color type, by Pillow's mode."""
_UP_FILTER = 2


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def encode_png(picture: Image.Image, description: str) -> bytes:
    """Each row is stored as its difference from the one above."""
    bits, color_type = _FORMS[picture.mode]
    samples = np.asarray(picture).astype(f">u{bits // 8}", copy=False)
    rows = samples.reshape(picture.height, -1).view(np.uint8)
    filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _UP_FILTER, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", *picture.size, bits, color_type, 0, 0, 0)),
        (b"tEXt", b"Software\0apdepth"),  # By this mark, a search for photos passes over results.
        (b"tEXt", b"Description\0" + description.encode("latin-1")),
        (b"IDAT", zlib.compress(filtered.data, level=1)),  # More effort saves little on smooth maps.
        (b"IEND", b""),
    ]
    return _SIGNATURE + b"".join(_chunk(kind, data) for kind, data in chunks)
