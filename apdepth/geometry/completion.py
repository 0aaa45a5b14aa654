"""Depth completion: meters from a relative map and some measured points."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from apdepth.errors import InputError
from apdepth.io.maps import as_plane
from apdepth.io.pixels import to_rgb
from apdepth.io.sparse_depth import points_of

MIN_POINTS = 3
_MAX_ANCHORS, _MAX_SAMPLES, _GRID_PIXELS = 400, 100_000, 200_000
_NEIGHBORS = 8
# The distances at which two pixels stop sharing an error: in image diagonals, in log depth and in RGB.
_REACH, _DEPTH_REACH, _COLOR_REACH = 0.3, 0.7, 2.0
_NOISE = 0.003
_OUTLIER_SPREADS, _TOLERANCE = 4, 0.05


@dataclass(frozen=True)
class Completion:
    """
    Attributes:
        depth: HxW float32 meters.
        inliers: Which points were believed.
        fit_residual, residual: Their mean relative error after the global fit alone, and in `depth`.
    """

    depth: np.ndarray
    inliers: np.ndarray
    fit_residual: float
    residual: float

    def figures(self) -> dict[str, float]:
        counts = {"points": len(self.inliers), "inliers": int(self.inliers.sum())}
        return {**counts, "fit_residual": self.fit_residual, "residual": self.residual}

    def __str__(self) -> str:
        return (
            f"meters from {self.inliers.sum()} of {len(self.inliers)} points, with a residual of {self.residual:.1%} "
            f"({self.fit_residual:.1%} after the global fit alone)"
        )


def complete_depth(relative: ArrayLike, points: ArrayLike, image: Image.Image | np.ndarray | None = None) -> Completion:
    """Fit scale and shift robustly, then spread the remaining error of the points without crossing edges.

    Args:
        relative: An HxW prediction that grows with distance.
        points: Nx3: column, row and meters. Some may be wrong.
        image: The photo, whose colors also mark edges.
    """
    relative = as_plane(np.asarray(relative, np.float32))
    rows, columns, meters = _check_points(np.asarray(points, np.float32), relative.shape)
    rng = np.random.default_rng(0)
    samples = rng.permutation(len(meters))[:_MAX_SAMPLES]
    fitted = _fit(relative, relative[rows[samples], columns[samples]], meters[samples], rng)
    describe = _Features(fitted, image)
    features = describe(rows[samples], columns[samples])
    errors = np.log(meters[samples] / fitted[rows[samples], columns[samples]])

    kept, weights = _solve_without_outliers(features[:_MAX_ANCHORS], errors[:_MAX_ANCHORS])
    step = int(np.ceil(np.sqrt(relative.size / _GRID_PIXELS)))
    grid_rows, grid_columns = np.mgrid[: relative.shape[0] : step, : relative.shape[1] : step]
    grid = describe(grid_rows.ravel(), grid_columns.ravel())
    correction = _spread(grid, features[kept], weights)
    if len(samples) > _MAX_ANCHORS:  # The median of the nearest points adds finer detail, and ignores the wrong ones.
        left_over = errors - _spread(features, features[kept], weights)
        distances, nearest = KDTree(features).query(grid, _NEIGHBORS, eps=1)
        correction += np.median(left_over[nearest], 1) * np.exp(-distances.mean(1) / 0.2)
    depth = fitted * np.exp(_enlarge(correction.reshape(grid_rows.shape), step, relative.shape))

    misses = np.abs(depth[rows, columns] / meters - 1)
    if len(samples) > _MAX_ANCHORS:
        inliers = misses < max(2 * _TOLERANCE, _OUTLIER_SPREADS * 1.5 * np.median(misses))
    else:
        inliers = np.isin(np.arange(len(meters)), samples[kept])
    fit_misses = np.abs(fitted[rows, columns] / meters - 1)
    return Completion(depth, inliers, float(fit_misses[inliers].mean()), float(misses[inliers].mean()))


def fill_depth(relative: ArrayLike, depth: np.ndarray, image: Image.Image | np.ndarray | None = None) -> np.ndarray:
    """Keep a map's measured meters, and complete its pixels that are 0 or not finite."""
    completed = complete_depth(relative, points_of(depth), image).depth
    return np.where((depth > 0) & (depth < np.inf), depth, completed)


def _check_points(points: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"points must be Nx3 (x, y, meters), not {points.shape}. `points_of` converts a sparse map.")
    if not (np.isfinite(points).all() and (points[:, 2] > 0).all()):
        raise InputError("every point needs finite coordinates and a depth above 0")
    columns, rows = np.floor(points[:, :2].T + 0.5).astype(np.int64)
    if (outside := (columns < 0) | (columns >= size[1]) | (rows < 0) | (rows >= size[0])).any():
        x, y, _ = points[outside][0]
        raise InputError(
            f"{outside.sum()} of {len(points)} points lie outside the {size[1]}x{size[0]} image, such as x={x:g}, "
            f"y={y:g}. x is the column and y the row of the upright photo, counted from 0."
        )
    if (distinct := len(np.unique((rows * size[1] + columns)[:_MAX_SAMPLES]))) < MIN_POINTS:
        raise InputError(f"too few points: {distinct} different pixels have a depth, and at least {MIN_POINTS} must")
    return rows, columns, points[:, 2]


def _fit(relative: np.ndarray, values: np.ndarray, meters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rising line through two points with the least median relative error, refined by reweighting."""
    values, meters = values[:5000].astype(np.float64), meters[:5000].astype(np.float64)
    first, second = rng.integers(len(values), size=(2, 500))
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = (meters[first] - meters[second]) / (values[first] - values[second])
    if not (rising := np.isfinite(scales) & (scales > 0)).any() or rising.sum() < (scales < 0).sum() / 2:
        raise InputError(
            "the points do not get farther where the photo does. Spread them over near and far surfaces, and check "
            "that they are depth and not disparity, and that x and y are not swapped."
        )
    lines = np.stack([scales[rising], meters[first[rising]] - scales[rising] * values[first[rising]]], 1)
    design = np.stack([values, np.ones_like(values)], 1) / meters[:, None]
    line = lines[np.quantile(np.abs(lines @ design.T - 1), 0.6, axis=1).argmin()]
    for _ in range(5):
        errors = design @ line - 1
        weights = 1 / np.hypot(1, errors / max(3 * np.median(np.abs(errors)), _TOLERANCE))
        refined = np.linalg.lstsq(design * weights[:, None] ** 2, weights**2)[0]
        line = refined if refined[0] > 0 else line
    return np.maximum(relative * np.float32(line[0]) + np.float32(line[1]), np.float32(np.quantile(meters, 0.02) / 2))


class _Features:
    """Places pixels in a space where near neighbors are likely to be wrong in the same way."""

    def __init__(self, depth: np.ndarray, image: Image.Image | np.ndarray | None) -> None:
        self.depth, self.colors = depth, None
        if image is not None:
            photo = to_rgb(image)
            if photo.size[::-1] != depth.shape:
                raise InputError(f"the image is {photo.width}x{photo.height}, and the map is not")
            self.shrink = max(photo.size) // 160 + 1  # Averaging leaves outlines and drops texture.
            self.colors = np.asarray(photo.reduce(self.shrink), np.float32) / (255 * _COLOR_REACH)

    def __call__(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        reach = _REACH * np.hypot(*self.depth.shape)
        features = [rows / reach, columns / reach, np.log(self.depth[rows, columns]) / _DEPTH_REACH]
        if self.colors is not None:
            places = (np.stack([rows, columns]) + 0.5) / self.shrink - 0.5
            features += [map_coordinates(band, places, order=1, mode="nearest") for band in self.colors.T.mT]
        return np.stack(features, 1)


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.exp(-cdist(first, second).astype(np.float32))


def _solve_without_outliers(features: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian process, from which the point that the others predict worst is dropped while it is implausible."""
    kept, tolerance = np.arange(len(errors)), max(_TOLERANCE, 2 * np.median(np.abs(errors)))
    precision = np.linalg.inv(_kernel(features, features) + _NOISE * np.eye(len(errors)))
    while True:
        weights, diagonal = precision @ errors[kept], precision.diagonal()
        surprise = np.abs(weights) / np.sqrt(diagonal)
        worst = surprise.argmax()
        is_plausible = surprise[worst] < _OUTLIER_SPREADS * 1.5 * np.median(surprise)
        if is_plausible or abs(weights[worst] / diagonal[worst]) < tolerance or len(kept) <= len(errors) / 2 + 2:
            return kept, weights
        precision = precision - np.outer(precision[worst], precision[worst]) / diagonal[worst]
        others = np.arange(len(kept)) != worst
        kept, precision = kept[others], precision[others][:, others]


def _spread(features: np.ndarray, anchors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    parts = np.array_split(features, len(features) * len(anchors) // 100_000 + 1)  # Each stays in the cache.
    return np.concatenate([_kernel(part, anchors) @ weights.astype(np.float32) for part in parts])


def _enlarge(grid: np.ndarray, step: int, size: tuple[int, ...]) -> np.ndarray:
    """Interpolate values that were taken at every `step`-th pixel."""
    padded = Image.fromarray(np.pad(grid, 1, "edge").astype(np.float32))
    start = 1.5 - 0.5 / step
    box = (start, start, start + size[1] / step, start + size[0] / step)
    return np.asarray(padded.resize((size[1], size[0]), Image.Resampling.BILINEAR, box))
