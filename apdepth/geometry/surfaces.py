"""Colored point clouds and meshes from depth. x points right, y up and z at the viewer, as in glTF."""

from dataclasses import dataclass

import numpy as np

from apdepth.errors import InputError
from apdepth.geometry.cameras import Intrinsics

MAX_VERTICES = 1_000_000
_STEEPEST = 15
"""Depth per unit of sideways distance. A steeper slope, past 86 degrees, is a gap between two surfaces."""


@dataclass(frozen=True)
class Surface:
    vertices: np.ndarray
    colors: np.ndarray
    faces: np.ndarray


def unproject(
    depth: np.ndarray, image: np.ndarray, intrinsics: Intrinsics, max_vertices: int = MAX_VERTICES
) -> Surface:
    """Lift HxW depth (0 or NaN where unknown) with its HxWx3 colors, without the pixels that fly between surfaces."""
    if image.shape != (*depth.shape, 3):
        raise InputError(f"the colors must be {(*depth.shape, 3)} like the depth map, not {image.shape}")
    step = int(np.ceil(np.sqrt(depth.size / max_vertices)))
    rows, columns = np.mgrid[: depth.shape[0] : step, : depth.shape[1] : step]
    depth = depth[::step, ::step].astype(np.float32)
    kept = (depth > 0) & (depth < np.inf)
    log_depth = np.log(np.where(kept, depth, np.nan))
    for values, mask, focal_length in ((log_depth, kept, intrinsics.fy), (log_depth.T, kept.T, intrinsics.fx)):
        is_gap = np.abs(np.diff(values, axis=0)) > _STEEPEST * step / focal_length
        mask[1:] &= ~is_gap
        mask[:-1] &= ~is_gap
    if not kept.any():
        raise InputError("no pixel has a usable depth, so there is no surface")

    rays = [(columns - intrinsics.cx) / intrinsics.fx, (intrinsics.cy - rows) / intrinsics.fy, -np.ones_like(depth)]
    index = np.where(kept, kept.cumsum().reshape(kept.shape) - 1, -1)
    top_left, top_right, bottom_left, bottom_right = index[:-1, :-1], index[:-1, 1:], index[1:, :-1], index[1:, 1:]
    faces = np.stack([top_left, bottom_left, top_right, top_right, bottom_left, bottom_right], -1).reshape(-1, 3)
    vertices = (np.stack(rays, -1)[kept] * depth[kept, None]).astype(np.float32)
    return Surface(vertices, image[::step, ::step][kept], faces[faces.min(1) >= 0])
