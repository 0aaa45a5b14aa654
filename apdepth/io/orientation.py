"""EXIF orientation, applied alike to a photo's maps, pixel coordinates and intrinsics."""

from os import PathLike
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from apdepth.errors import InputError
from apdepth.io.units import is_measured

# What turns stored pixels upright: whether rows and columns swap, and then whether x and whether y is mirrored.
_STEPS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_THUMBNAIL = (96, 96)


def read_orientation(image: str | PathLike[str] | IO[bytes] | Image.Image) -> int:
    """The EXIF orientation, 1 to 8, of a file or an opened image. 1 is upright, and stands for no tag too."""
    if isinstance(image, Image.Image):
        tag = image.getexif().get(ExifTags.Base.Orientation)
        return tag if tag in _STEPS else 1
    try:
        with Image.open(image) as opened:
            return read_orientation(opened)
    except UnidentifiedImageError:
        return 1


def upright_size(size: tuple[int, ...], orientation: int) -> tuple[int, int]:
    """The upright (height, width) of a stored one, or the other way round."""
    return (size[1], size[0]) if _STEPS[orientation][0] else (size[0], size[1])


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Turn an HxW or HxWxC array that is in the order in which its photo was stored."""
    swap, mirror_x, mirror_y = _STEPS[orientation]
    values = values.swapaxes(0, 1) if swap else values
    return np.ascontiguousarray(values[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])


def upright_pixels(pixels: np.ndarray, stored_size: tuple[int, ...], orientation: int) -> np.ndarray:
    """Where Nx2 x and y of a stored photo of (height, width) lie in the upright one. More columns are kept."""
    swap, mirror_x, mirror_y = _STEPS[orientation]
    height, width = upright_size(stored_size, orientation)
    x, y = (pixels[:, 1], pixels[:, 0]) if swap else (pixels[:, 0], pixels[:, 1])
    return np.column_stack([width - 1 - x if mirror_x else x, height - 1 - y if mirror_y else y, pixels[:, 2:]])


def upright_intrinsics(
    fx: float, fy: float, cx: float, cy: float, stored_size: tuple[int, ...], orientation: int
) -> tuple[float, float, float, float]:
    """The upright photo's fx, fy, cx and cy, from those of its sensor of (height, width)."""
    cx, cy = upright_pixels(np.array([[cx, cy]]), stored_size, orientation)[0].tolist()
    return (fy, fx, cx, cy) if _STEPS[orientation][0] else (fx, fy, cx, cy)


def turn_like_photo(values: np.ndarray, photo: np.ndarray, orientation: int, name: str) -> np.ndarray:
    """An untagged map of the upright `photo`, which was stored with `orientation`.

    A sensor saves its map in the stored order, and other programs save it upright. The size tells which, or else
    the outlines that the map shares with the photo.
    """
    turned = upright(values, orientation)
    if turned.shape != values.shape:
        return turned if turned.shape == photo.shape[:2] else values
    if np.array_equal(turned, values):
        return values
    gray = np.asarray(Image.fromarray(photo).convert("L"))
    as_it_is, once_turned = (shared_outlines(gray, _filled(one)) for one in (values, turned))
    if abs(as_it_is - once_turned) < 0.05:
        raise InputError(
            f"{name} has no EXIF orientation and its photo has {orientation}, so it is unclear which way up the map "
            "is. Save the photo upright, or give the map its own tag (1 if it is upright)."
        )
    return values if as_it_is > once_turned else turned


def _filled(values: np.ndarray) -> np.ndarray:
    """Log depth, with each hole given its nearest measurement. A mask has no holes."""
    from scipy.ndimage import distance_transform_edt  # Slow to import, and seldom needed.

    if values.dtype.itemsize == 1:
        return values.astype(np.float32)
    holes = ~is_measured(values)
    nearest = distance_transform_edt(holes, return_distances=False, return_indices=True)
    return np.log(np.where(holes, 1, values)[tuple(nearest)], dtype=np.float32)


def shared_outlines(first: np.ndarray, second: np.ndarray) -> float:
    """How well the edges of two maps of any sizes coincide: 1 for the same map, and about 0 for unrelated ones."""
    return float(np.mean(_outlines(first) * _outlines(second)))


def _outlines(values: np.ndarray) -> np.ndarray:
    """The strength of a thumbnail's edges, with a mean of 0 and a spread of 1."""
    small = np.asarray(Image.fromarray(values.astype(np.float32)).resize(_THUMBNAIL, Image.Resampling.BOX))
    strength = np.sqrt(np.hypot(*np.gradient(small)))
    return (strength - strength.mean()) / (strength.std() or 1)
