"""The points of a 3D scan that a camera sees."""

from typing import Protocol

import numpy as np
from scipy.ndimage import minimum_filter

from apdepth.geometry.cameras import Intrinsics

_HIDING_RATIO = 0.85  # A surface hides a point if it is at most this fraction as far.
_REACH_CELLS = 5
_MAX_REACH_RADIANS = 0.026  # Nearer points that lie farther apart than this may frame an opening.


class PosedCamera(Protocol):
    """What is needed of a `Calibration`, once it is fitted to the upright image."""

    @property
    def intrinsics(self) -> Intrinsics: ...

    @property
    def extrinsics(self) -> np.ndarray | None: ...

    def project(self, points: np.ndarray) -> np.ndarray: ...


def visible_points(points: np.ndarray, camera: PosedCamera, size: tuple[int, ...]) -> np.ndarray:
    """Nx3 x, y and depth of the Nx3 `points` in the camera's frame that an image of (height, width) shows.

    Left out are those behind the camera, outside the image, and behind a nearer surface. A pixel keeps its nearest.
    """
    points = points[np.isfinite(points).all(1) & (points[:, 2] > 0)]
    pixels = np.floor(camera.project(points) + 0.5)
    # Points just outside the image still tell which surface covers its border.
    reach = _MAX_REACH_RADIANS * camera.intrinsics.fx
    limits = np.array([size[1], size[0]])
    is_near = ((pixels >= -reach) & (pixels < limits + reach)).all(1)
    pixels, depths = pixels[is_near], points[is_near, 2]
    if not len(depths):
        return np.empty((0, 3), np.float32)
    is_seen = ((pixels >= 0) & (pixels < limits)).all(1) & ~_is_hidden(pixels, depths, reach)

    seen = np.column_stack([pixels[is_seen], depths[is_seen]])
    seen = seen[np.argsort(seen[:, 2])]
    _, nearest = np.unique(seen[:, 1] * size[1] + seen[:, 0], return_index=True)
    return seen[nearest].astype(np.float32)


def _is_hidden(pixels: np.ndarray, depths: np.ndarray, max_reach: float) -> np.ndarray:
    """Whether clearly nearer points lie close by in all four quadrants. Beside an edge or on a slope, one is free."""
    spacing = np.sqrt(np.prod(np.ptp(pixels, axis=0) + 1) / len(pixels))
    cell = max(min(spacing / 2, max_reach / _REACH_CELLS), 1)
    columns, rows = ((pixels - pixels.min(0)) / cell).astype(np.int64).T
    nearest = np.full((rows.max() + 1, columns.max() + 1), np.inf, np.float32)
    np.minimum.at(nearest, (rows, columns), depths)

    window = _REACH_CELLS + 1
    before, after = (window - 1) // 2, -(window // 2)
    hidden = np.ones(len(depths), bool)
    for origin in [(before, before), (before, after), (after, before), (after, after)]:
        quadrant = minimum_filter(nearest, window, mode="constant", cval=np.inf, origin=origin)
        hidden &= quadrant[rows, columns] < _HIDING_RATIO * depths
    return hidden
