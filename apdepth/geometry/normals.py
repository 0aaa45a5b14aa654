"""Surface normals from depth. x points right, y up and z at the viewer."""

import numpy as np

from apdepth.geometry.cameras import Intrinsics


def estimate_normals(disparity: np.ndarray, camera: Intrinsics, size: tuple[int, ...]) -> np.ndarray:
    """HxWx3 unit vectors at `size`, to which `camera` belongs, from inverse depth that is 0 where unknown."""
    from apdepth.geometry.maps import resize_map

    d = resize_map(disparity, size)
    down, across = np.gradient(d)
    rays = camera.rays(size)
    x, y = -across * camera.fx, down * camera.fy
    n = np.stack([x, y, d + x * rays[..., 0] + y * rays[..., 1]], -1)
    n[d == 0] = (0, 0, 1)
    return n / np.linalg.norm(n, axis=-1, keepdims=True)
