"""Meshes for thin things: sheets, tubes, rods and leaves. Each function makes many of them as one part."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from .shapes import Part

UP = np.array([0, 0, 1])
_ASKEW = (0.013, 1, 0.027)
"""A direction along which no path is likely to run."""


def upright(x: ArrayLike, z: ArrayLike, y: ArrayLike = 0) -> np.ndarray:
    """Points of a drawing in an upright plane, as ...x3."""
    return np.stack(np.broadcast_arrays(x, y, z), -1).astype(float)


def normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def sheets(points: np.ndarray, material: str, smooth: bool = True) -> Part:
    """Surfaces through K x rows x columns x 3 grids of points."""
    columns = points.shape[2]
    numbers = np.arange(points[..., 0].size).reshape(points.shape[:3])
    corner = numbers[:, :-1, :-1].reshape(-1, 1)
    faces = np.vstack([corner + np.array([0, 1, columns]), corner + np.array([1, columns + 1, columns])])
    return Part(points.reshape(-1, 3), faces, material, smooth)


def tubes(paths: ArrayLike, radius: ArrayLike, material: str, sides: int = 6) -> Part:
    """Tubes along K x points x 3 paths. `radius` broadcasts to K x points, and four sides give square bars."""
    paths = np.asarray(paths, float)
    along = normalized(np.gradient(paths, axis=1))
    across = normalized(np.cross(along, _ASKEW))
    angles = (np.linspace(0, 2 * np.pi, sides + 1) + np.pi / 4)[:, None]
    rings = np.cos(angles) * across[:, :, None] + np.sin(angles) * np.cross(along, across)[:, :, None]
    radii = np.broadcast_to(radius, paths.shape[:2])[..., None, None]
    return sheets(paths[:, :, None] + radii * rings, material, smooth=sides > 4)


def rods(starts: ArrayLike, ends: ArrayLike, radius: ArrayLike, material: str, sides: int = 6) -> Part:
    """Straight tubes. Two radii make them taper."""
    paths = np.stack(np.broadcast_arrays(np.atleast_2d(starts), np.atleast_2d(ends)), 1)
    return tubes(paths, radius, material, sides)


def blades(
    rng: Generator,
    bases: np.ndarray,
    bearings: np.ndarray,
    rises: np.ndarray,
    *,
    length: float,
    width: float,
    droop: float,
    material: str,
) -> Part:
    """Leaves, petals or grass: a curved, folded blade from each base. `width` and `droop` are shares of its length."""
    along = np.linspace(0, 1, 7)[:, None, None]
    across = np.array([-1, 0, 1])[:, None]
    outward = upright(np.cos(bearings), 0, np.sin(bearings))[:, None, None]
    sideways = upright(-np.sin(bearings), rng.normal(0, 0.4, len(bearings)), np.cos(bearings))[:, None, None]
    rises = rises[:, None, None, None]

    spine = along * np.cos(rises) * outward + (along * np.sin(rises) - droop * along**2) * UP
    outline = width * np.sin(np.pi * (0.03 + 0.95 * along)) ** 0.8
    fold = across * sideways + 0.3 * np.abs(across) * UP
    lengths = length * rng.uniform(0.6, 1.2, rises.shape)
    return sheets(bases[:, None, None] + lengths * (spine + outline * fold), material)
