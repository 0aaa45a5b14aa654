"""Right angles in rooms. A model does not know the focal length, so its corners are often some degrees off."""

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from apdepth.geometry.cameras import Intrinsics
from apdepth.geometry.normals import estimate_normals

_SAMPLES = 1200
_TOLERANCE = 0.15
"""The angle, in radians, within which a surface counts as facing along an axis."""
_STIFFNESS = 5.5
"""The cost of changing depth by some share, against that of all surfaces missing the axes."""
_MIN_ALIGNED, _MIN_SECOND_AXIS, _MAX_SKY = 0.6, 0.05, 0.01
_MAX_PLANE = 0.25
"""A model's error is a plane of less than this, in units of the median disparity. More is the scene's own shape."""


def square_room(disparity: np.ndarray, camera: Intrinsics) -> np.ndarray:
    """Add the plane to HxW disparity that best brings its surfaces to right angles. Planes stay planes under it.

    A map is returned as it is unless it has no sky and most of it faces along three axes (the Manhattan world of
    Coughlan and Yuille, ICCV 1999).
    """
    if np.mean(disparity == 0) > _MAX_SKY:
        return disparity
    normals = estimate_normals(disparity, camera, disparity.shape)
    rays = camera.rays(disparity.shape)
    step = max(1, int(np.sqrt(disparity.size / _SAMPLES)))
    grid = np.s_[step // 2 :: step, step // 2 :: step]
    normals, directions, values = normals[grid].reshape(-1, 3), rays[grid].reshape(-1, 3), disparity[grid].ravel()
    facing = -(normals * directions).sum(1)
    usable = (values > 0) & (facing > 0.1)
    if usable.sum() < _SAMPLES / 2 or (axes := _first_axes(normals[usable])) is None:
        return disparity
    typical = np.median(values)
    planes = normals[usable] * (values[usable] / typical / facing[usable])[:, None]
    added = _fit_plane(planes.astype(np.float64), directions[usable].astype(np.float64), axes)
    if added is None:
        return disparity
    squared = disparity - rays @ (typical * added).astype(np.float32)
    return squared.clip(disparity / 1.5, disparity * 1.5)  # What is seen through a door may be very far.


def _first_axes(normals: np.ndarray) -> np.ndarray | None:
    """3x3: the commonest normal, the commonest across it, and their cross product."""
    support = (normals @ normals.T > np.cos(_TOLERANCE)).sum(1)
    first = normals[support.argmax()]
    support *= np.abs(normals @ first) < 0.4
    if support.max() < _MIN_SECOND_AXIS * len(normals):
        return None
    third = np.cross(first, normals[support.argmax()])
    third /= np.linalg.norm(third)
    return np.stack([first, np.cross(third, first), third])


def _fit_plane(planes: np.ndarray, rays: np.ndarray, axes: np.ndarray) -> np.ndarray | None:
    """Each sample's disparity is -plane . ray. The unknowns are a turn of the axes and the plane to add."""
    disparity = -(planes * rays).sum(1)

    def sines(unknowns: np.ndarray) -> np.ndarray:
        along = (planes + unknowns[3:]) @ Rotation.from_rotvec(unknowns[:3]).apply(axes).T
        return np.sqrt((1 - (along**2).max(1) / (along**2).sum(1)).clip(1e-8))

    def residuals(unknowns: np.ndarray) -> np.ndarray:
        misses, change = sines(unknowns), rays @ unknowns[3:] / disparity.clip(0.3)
        each = np.concatenate([misses / np.hypot(misses, _TOLERANCE), _STIFFNESS * (change - change.mean())])
        return np.concatenate([each / np.sqrt(len(planes)), 0.1 * unknowns[3:]])

    solution = least_squares(residuals, np.zeros(6), max_nfev=20).x
    is_room = np.mean(sines(solution) < _TOLERANCE) > _MIN_ALIGNED
    return solution[3:] if is_room and np.linalg.norm(solution[3:]) < _MAX_PLANE else None
