"""Whatever a sensor or a person measured, as points on the upright photo."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from apdepth.errors import InputError
from apdepth.geometry.agreement import disagreement, is_in_stored_order, require_inside, turned_points
from apdepth.geometry.scans import PosedCamera, visible_points
from apdepth.io.arrays import as_array, as_plane
from apdepth.io.maps import read_tagged_map, scaled_values
from apdepth.io.orientation import upright_size
from apdepth.io.point_tables import read_point_table
from apdepth.io.roots import NamedBytes
from apdepth.io.scans import SCAN_SUFFIXES, read_scan
from apdepth.io.sparse_depth import MAP_SUFFIXES, TABLE_SUFFIXES, points_of
from apdepth.io.units import is_measured, parse_scale, require_plausible_points, typical_value

_MAX_POINT_COLUMNS = 9  # x, y and z, with a normal and a color. An array that is wider is a map.
_MARKER_RATIO = 100  # A renderer or a driver marks a miss with one huge depth, such as 9999 or 1e10.


def read_points(
    source: Any,
    disparity: np.ndarray,
    *,
    scale: float | str | None = None,
    calibration: PosedCamera | None = None,
    orientation: int = 1,
    check: bool = True,
) -> np.ndarray:
    """Nx3 x, y and meters on the upright photo. What is implausible, or does not fit the photo, is refused.

    Args:
        source: A file, an array or a DataFrame: rows of x, y and depth; a depth map of the photo's shape and any
            resolution; or 3D points.
        disparity: The photo's HxW prediction, larger where nearer.
        scale: The stored units per meter, or the unit's name.
        calibration: For 3D points, with extrinsics, and fitted to the upright photo by `for_image`.
        orientation: The photo's EXIF orientation, which points in the sensor's order still need.
        check: Refuse points that contradict `disparity`.

    Example:
        >>> read_points([(3, 1, 2500)], np.ones((4, 6)), scale="mm").tolist()
        [[3.0, 1.0, 2.5]]
    """
    scale = None if scale is None else parse_scale(scale)
    size = disparity.shape
    name = str(source) if isinstance(source, str | PathLike) else "the measured depth"
    kind, values = _load(source, scale, name)
    if kind in ("array", "tagged map"):
        orientation = 1 if kind == "tagged map" else orientation
        kind, values = _sorted_out(values, size, calibration, name)

    if kind == "scan":
        points = _from_scan(values, size, scale, calibration, name)
    elif kind == "map":
        points = _from_map(values, disparity, scale, orientation, name)
    else:
        points = values if kind == "table" else _from_rows(values, scale, name)
        turned = turned_points(points, size, orientation)
        if orientation != 1 and is_in_stored_order(points, turned, disparity):
            points = turned
    points = points[is_measured(points[:, 2].astype(np.float32))]
    if not len(points):
        raise InputError(f"{name} has no point with a depth above 0")
    require_inside(points, size, name)
    if check and (doubt := disagreement(points, disparity)):
        raise InputError(
            f"the points of {name} {doubt} If they are right, the model has misjudged this photo "
            "(--no_check uses them anyway; in Python, check_points=False)."
        )
    return points.astype(np.float32)


def _load(source: Any, scale: float | None, name: str) -> tuple[str, np.ndarray]:
    """What a source holds, as far as its type tells, and its values. Only a table's are in meters yet."""
    if hasattr(source, "to_csv"):  # A DataFrame's columns are named as a table's are.
        return "table", read_point_table(NamedBytes(source.to_csv(index=False).encode(), name), scale)
    if not isinstance(source, str | PathLike):
        try:
            return "array", source.filled(0) if np.ma.isMaskedArray(source) else as_array(source)
        except ValueError as error:
            raise InputError(f"points must be Nx3 numbers (x, y, depth): {error}") from error
    path = Path(source)
    suffix = path.suffix.lower()
    if suffix in SCAN_SUFFIXES:
        return "scan", read_scan(path)
    with path.open("rb") as stream:
        if suffix in TABLE_SUFFIXES:
            return "table", read_point_table(stream, scale)
        if suffix not in MAP_SUFFIXES:
            raise InputError(
                f"{path} must be a table (.csv), a depth map (.npy, .png, .tif, .pfm) or 3D points (.bin, .ply, "
                ".pcd). Save a spreadsheet as CSV."
            )
        values, is_tagged = read_tagged_map(stream)
    return "tagged map" if is_tagged else "array", values


def _sorted_out(
    values: np.ndarray, size: tuple[int, ...], calibration: PosedCamera | None, name: str
) -> tuple[str, np.ndarray]:
    """Whether an array is a map, rows of x, y and depth, or a scan."""
    if values.dtype.kind not in "uif":
        raise InputError(f"{name} must be numbers: Nx3 (x, y, depth), 3D points or a depth map")
    values = as_plane(np.atleast_2d(values))
    width = values.shape[1]
    if width > _MAX_POINT_COLUMNS or values.shape == size or (width > 3 and _has_shape(values.shape, size)):
        return "map", values
    if width < 3:
        raise InputError(f"{name} must be Nx3 (x, y, depth), 3D points or a depth map, not of shape {values.shape}")
    # Pixels and depths are never negative, and a scan has points on both sides of its sensor.
    is_posed = calibration is not None and calibration.extrinsics is not None
    if width > 3 or (is_posed and (values[:, :2] < -0.5).any()):
        return "scan", values[:, :3]
    return "rows", values


def _from_rows(values: np.ndarray, scale: float | None, name: str) -> np.ndarray:
    if (values[:, 2] < 0).any() or not np.isfinite(values[is_measured(values[:, 2])]).all():
        raise InputError(f"{name}: every point needs finite coordinates and a positive depth, or NaN for none")
    points = values[is_measured(values[:, 2])] / np.array([1, 1, scale or 1])
    require_plausible_points(points[:, 2], name, scale)
    return points


def _has_shape(own: tuple[int, ...], size: tuple[int, ...]) -> bool:
    """Whether two sizes have the same proportions, to within the rounding of the smaller."""
    small, large = sorted([own, size])
    return min(small) > 1 and abs(small[1] - large[1] * small[0] / large[0]) <= (1 + large[1] / large[0]) / 2


def _from_map(
    values: np.ndarray, disparity: np.ndarray, scale: float | None, orientation: int, name: str
) -> np.ndarray:
    size = disparity.shape
    points = points_of(scaled_values(values, scale, name, "the points' scale (--sparse_depth_scale)"))
    farthest = points[:, 2].max(initial=0)
    if farthest > _MARKER_RATIO * (typical_value(points[:, 2]) or 0):
        points = points[points[:, 2] < farthest]
    require_plausible_points(points[:, 2], name, scale)
    as_given = turned = None
    if _has_shape(values.shape, size):
        as_given = _resized(points, values.shape, size)
    if orientation != 1 and _has_shape(values.shape, stored_size := upright_size(size, orientation)):
        turned = turned_points(_resized(points, values.shape, stored_size), size, orientation)
    if turned is not None and (as_given is None or is_in_stored_order(as_given, turned, disparity)):
        return turned
    if as_given is None:
        raise InputError(
            f"{name} is {values.shape[1]}x{values.shape[0]}, and the upright photo is {size[1]}x{size[0]}. A depth map "
            "may have another resolution, but must show the same view in the same proportions."
        )
    return as_given


def _resized(points: np.ndarray, own: tuple[int, ...], size: tuple[int, ...]) -> np.ndarray:
    stretch = np.array([size[1] / own[1], size[0] / own[0], 1], np.float32)
    return points * stretch + (stretch - 1) / 2  # Pixel centers are at whole numbers.


def _from_scan(
    values: np.ndarray, size: tuple[int, ...], scale: float | None, calibration: PosedCamera | None, name: str
) -> np.ndarray:
    if calibration is None or (pose := calibration.extrinsics) is None:
        raise InputError(
            f"{name} holds 3D points, which need a calibration with the camera's intrinsics and the extrinsics from "
            "the scanner to the camera. Points on the photo are Nx3: x, y and depth."
        )
    scan = values[np.isfinite(values).all(1) & values.any(1)] / (scale or 1)  # Drivers write a miss as NaN or as 0.
    require_plausible_points(np.linalg.norm(scan, axis=1), name, scale)
    points = visible_points(scan @ pose[:3, :3].T + pose[:3, 3], calibration, size)
    if not len(points):
        raise InputError(
            f"the camera sees none of the {len(scan)} points of {name}. Check that the extrinsics lead from the "
            "scanner to the camera (x right, y down, z forward), and not the other way."
        )
    return points
