"""Measured points for a photo, from a map with holes or from a table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from apdepth.errors import InputError
from apdepth.io.maps import ARRAY_SUFFIXES, read_measurements
from apdepth.io.photo_search import Photo
from apdepth.io.point_tables import read_point_table

_MAP_SUFFIXES = ARRAY_SUFFIXES | {".png", ".tif", ".tiff"}
_TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})


def points_of(depth: np.ndarray) -> np.ndarray:
    """Nx3: the x, y and depth of each pixel of a map that is finite and positive."""
    rows, columns = np.nonzero((depth > 0) & (depth < np.inf))
    return np.stack([columns, rows, depth[rows, columns]], 1, dtype=np.float32)


@dataclass(frozen=True)
class SparseDepth:
    """A file, or a folder with a file named after each photo. `scale` is stored units per meter."""

    location: Path
    scale: float | None = None

    def file_for(self, photo: Photo) -> Path:
        if not self.location.is_dir():
            return self.location
        endings = sorted({form for suffix in _MAP_SUFFIXES | _TABLE_SUFFIXES for form in (suffix, suffix.upper())})
        candidates = (self.location / f"{photo.name}{ending}" for ending in endings)
        found = {path.stat().st_ino: path for path in candidates if path.is_file() and not path.samefile(photo.path)}
        if len(found) != 1:
            raise InputError(f"{self.location} must hold one {photo.name}.npy, .png or .csv, and holds {len(found)}")
        return next(iter(found.values()))

    def read(self, photo: Photo, size: tuple[int, ...]) -> np.ndarray:
        """Nx3 x, y and meters, for a photo of (height, width)."""
        path = self.file_for(photo)
        with path.open("rb") as stream:
            if path.suffix.lower() in _TABLE_SUFFIXES:
                return read_point_table(stream, self.scale)
            if path.suffix.lower() not in _MAP_SUFFIXES:
                raise InputError(f"{path} must be a .npy, a 16-bit .png or a .csv. Save a spreadsheet as CSV.")
            depth = read_measurements(stream, self.scale, "--sparse_depth_scale")
        if depth.shape != size:
            raise InputError(
                f"{path} is {depth.shape[1]}x{depth.shape[0]}, and the upright photo is {size[1]}x{size[0]}"
            )
        return points_of(depth)
