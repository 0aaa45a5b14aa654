"""Finding the files of measured depth that go with photos and frames."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from apdepth.errors import InputError
from apdepth.io.maps import ARRAY_SUFFIXES
from apdepth.io.pairing import pair_names
from apdepth.io.photo_search import Photo
from apdepth.io.roots import walk_files
from apdepth.io.scans import SCAN_SUFFIXES
from apdepth.io.units import is_measured

MAP_SUFFIXES = ARRAY_SUFFIXES | {".png", ".tif", ".tiff", ".pgm"}
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})


def points_of(depth: np.ndarray) -> np.ndarray:
    """Nx3: the x, y and depth of each pixel of an HxW map that holds a measurement.

    Example:
        >>> points_of(np.array([[0, 2.5], [np.nan, 0]])).tolist()
        [[1.0, 0.0, 2.5]]
    """
    rows, columns = np.nonzero(is_measured(depth))
    return np.stack([columns, rows, depth[rows, columns]], 1, dtype=np.float32)


def sensor_files(folder: Path) -> list[Path]:
    """The tables, depth maps and scans in and below a folder."""
    suffixes = MAP_SUFFIXES | TABLE_SUFFIXES | SCAN_SUFFIXES
    files = [folder / name for name in walk_files(folder) if Path(name).suffix.lower() in suffixes]
    if not files:
        raise InputError(f"{folder} holds no measured depth: no table, depth map or 3D points")
    return files


def pair_sensor_files(folder: Path, photos: Sequence[Photo]) -> dict[Path, Path]:
    """For the path of each photo that has exactly one, the file in `folder` that is named after it."""
    own = {photo.path.resolve() for photo in photos}
    files = [path.relative_to(folder).as_posix() for path in sensor_files(folder) if path.resolve() not in own]
    by_name = {f"{photo.name.as_posix()}.photo": photo.path for photo in photos}  # No file is to win by its extension.
    return {by_name[name]: folder / file for name, file in pair_names(list(by_name), files).items()}
