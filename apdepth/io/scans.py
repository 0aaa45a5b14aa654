"""3D points, as LiDARs and scanners save them."""

from pathlib import Path

import numpy as np

from apdepth.errors import InputError
from apdepth.extras import require_extra

SCAN_SUFFIXES = frozenset({".bin", ".ply", ".pcd"})


def read_scan(path: Path) -> np.ndarray:
    """Nx3 x, y and z, in the file's own frame and unit. `.ply` and `.pcd` need the `3d` extra."""
    suffix = path.suffix.lower()
    if suffix == ".bin":
        return _read_raw(path)
    require_extra("3d")
    with path.open("rb") as stream:
        try:
            if suffix == ".ply":
                from trimesh.exchange.ply import load_ply

                cloud = load_ply(stream, fix_texture=False, skip_materials=True)
                points, count = cloud["vertices"], cloud["metadata"]["_ply_raw"]["vertex"]["length"]
            else:
                from pypcd4 import PointCloud

                scan = PointCloud.from_fileobj(stream)
                points, count = np.column_stack([scan.pc_data[axis] for axis in "xyz"]), scan.metadata.points
            points = np.asarray(points, np.float64).reshape(-1, 3)
        except MemoryError:
            raise
        except Exception as error:  # Each parser fails in its own way on a damaged file.
            raise InputError(f"cannot read x, y and z from {path}: {error}") from error
    if len(points) != count:
        raise InputError(f"{path} is cut short: it holds {len(points)} of its {count} points")
    return points


def _read_raw(path: Path) -> np.ndarray:
    """KITTI stores x, y, z and reflectance as float32. nuScenes adds the ring, and ends its names in `.pcd.bin`."""
    width = 5 if path.name.lower().endswith(".pcd.bin") else 4
    if path.stat().st_size % (4 * width):
        raise InputError(f"{path} is cut short, or is not rows of {width} float32 values that start with x, y and z")
    return np.fromfile(path, "<f4").reshape(-1, width)[:, :3]
