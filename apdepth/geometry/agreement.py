"""Judging measured points by the predicted shape of their photo, which shows swapped axes and inverse depth."""

import math

import numpy as np

from apdepth.errors import InputError
from apdepth.io.orientation import upright_pixels, upright_size
from apdepth.io.units import INVERSE_DEPTH, rank_correlation, seems_inverse

_MAX_JUDGED = 2000
_MAX_INDEPENDENT = 200  # Neighbors in a dense map repeat each other's evidence.
# How well mended points must agree. A rare mistake needs more, since a failed prediction may suggest one by chance.
_COMMON, _RARE = 0.7, 0.85
_CONVENTION = "x is the column and y the row of the upright photo, in pixels from 0 at the top left."


def pixels_of(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns on which Nx3 points lie."""
    columns, rows = np.floor(points[:, :2].T + 0.5).astype(np.int64)
    return rows, columns


def _is_inside(points: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    x, y = points[:, 0], points[:, 1]
    return (x >= -0.5) & (x < size[1] - 0.5) & (y >= -0.5) & (y < size[0] - 0.5)


def _sample(points: np.ndarray) -> np.ndarray:
    return points[np.random.default_rng(0).choice(len(points), min(len(points), _MAX_JUDGED), replace=False)]


def _agreement(points: np.ndarray, disparity: np.ndarray) -> float:
    """From 1, if the points are in the predicted order, to -1. NaN if some lie outside the photo."""
    if not _is_inside(points, disparity.shape).all():
        return math.nan
    return rank_correlation(points[:, 2], -disparity[pixels_of(points)])


def _is_evidently_better(first: float, second: float, count: int, margin: float) -> bool:
    """Fisher's test of two correlations, at 2.5 standard errors. They must also differ by `margin` on his scale."""
    gain = np.arctanh(np.clip(first, -0.98, 0.98)) - np.arctanh(np.clip(second, -0.98, 0.98))
    return bool(gain > margin and gain * math.sqrt(max(min(count, _MAX_INDEPENDENT) - 3, 0) / 2) > 2.5)


def is_in_stored_order(as_given: np.ndarray, turned: np.ndarray, disparity: np.ndarray) -> bool:
    """Whether points belong to the photo as its sensor stored it, and so fit the upright one only once `turned`."""
    if not _is_inside(turned, disparity.shape).all():
        return False
    if not _is_inside(as_given, disparity.shape).all():
        return True
    scores = [_agreement(_sample(points), disparity) for points in (turned, as_given)]
    return _is_evidently_better(scores[0], scores[1], len(turned), margin=0)


def turned_points(points: np.ndarray, size: tuple[int, ...], orientation: int) -> np.ndarray:
    """Where points of the stored photo lie in the upright one of (height, width)."""
    return upright_pixels(points, upright_size(size, orientation), orientation)


def require_inside(points: np.ndarray, size: tuple[int, ...], name: str) -> None:
    """Refuse coordinates that are not pixels of an image of (height, width)."""
    if not (inside := _is_inside(points, size)).all():
        x, y, _ = points[~inside][0]
        hint = " They would fit with x and y swapped." if _is_inside(points[:, [1, 0]], size).all() else ""
        if np.mean(points[:, :2] < 0) > 0.2:
            hint = " If they are 3D points, give a calibration with extrinsics."
        raise InputError(
            f"{name}: {np.sum(~inside)} of {len(points)} points lie outside the {size[1]}x{size[0]} image, such as "
            f"x={x:g}, y={y:g}.{hint} {_CONVENTION}"
        )
    if points[:, :2].max() <= 1 and (points[:, :2] % 1).any():
        raise InputError(f"{name}: every x and y lies in 0..1. Multiply them by the photo's width and height.")


def _mistakes(points: np.ndarray, size: tuple[int, ...]) -> list[tuple[str, np.ndarray, float]]:
    """What may have gone wrong, each with the points as they would be once mended, and the agreement that shows it."""
    stretch = (np.array([size[1], size[0]]) - 1) / np.maximum(points[:, :2].max(0), 1)
    return [
        ("x and y are swapped", points[:, [1, 0, 2]], _COMMON),
        ("y is counted from the bottom", turned_points(points, size, 4), _COMMON),
        ("their coordinates are for a smaller image, or are percentages", points * [*stretch, 1], _COMMON),
        ("x is mirrored", turned_points(points, size, 2), _RARE),
        ("they are turned by 180 degrees", turned_points(points, size, 3), _RARE),
    ]


def disagreement(points: np.ndarray, disparity: np.ndarray) -> str | None:
    """What is evidently wrong with the points of a photo. `disparity` is its prediction, larger where nearer."""
    points = _sample(points)
    meters, predicted = points[:, 2], disparity[pixels_of(points)]
    own = _agreement(points, disparity)
    best, cause = -own, None
    for mistake, mended, enough in _mistakes(points, disparity.shape):
        if (score := _agreement(mended, disparity)) > max(best, enough):
            best, cause = score, mistake
    near, far = np.quantile(meters, [0.1, 0.9])
    has_depth_range = far > 1.3 * near  # The order of points on a facing wall is noise.
    if cause and has_depth_range and _is_evidently_better(best, own, len(points), margin=0.45):
        return f"do not fit the photo, and it seems that {cause}. {_CONVENTION}"
    if has_depth_range and (_follows_disparity(meters, predicted) or seems_inverse(meters, -predicted)):
        return INVERSE_DEPTH
    if far > 2 * near and len(points) >= 50 and own < 0.1:
        return "do not get farther where the photo does. Check that they belong to this photo and this camera."
    return None


def _follows_disparity(meters: np.ndarray, disparity: np.ndarray) -> bool:
    """Even two values show this, if they are in proportion to the disparity and far from its inverse."""
    if not (disparity > 0).all():
        return False
    as_depth, as_disparity = np.log(meters * disparity).std(), np.log(meters / disparity).std()
    return bool(as_depth > max(0.5, 3 * as_disparity))
