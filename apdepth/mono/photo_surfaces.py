"""A photo's point cloud or mesh, with what had to be assumed to make it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from apdepth.geometry.cameras import Intrinsics
from apdepth.geometry.surfaces import MAX_VERTICES, Surface, unproject
from apdepth.io.images import read_focal_length

ASSUMED_FIELD_OF_VIEW = 60
ASSUMED_RANGE = (1.0, 4.0)


@dataclass(frozen=True)
class PhotoSurfaces:
    """
    Attributes:
        point_cloud, mesh: `ply`, `glb` or `None`.
        camera: From a photo's (height, width) to its intrinsics, if the user gave them.
        depth_range: The distances that relative depth 0 and 1 stand for.
    """

    point_cloud: str | None = None
    mesh: str | None = None
    camera: Callable[[tuple[int, ...]], Intrinsics] | None = None
    depth_range: tuple[float, float] = ASSUMED_RANGE
    max_vertices: int = MAX_VERTICES

    def lift(self, path: Path, image: np.ndarray, depth: np.ndarray, is_metric: bool) -> tuple[Surface, str]:
        """The surface, and a line that says what its numbers mean."""
        if self.camera:
            intrinsics, origin = self.camera(depth.shape), "given"
        elif focal_length := read_focal_length(path):
            intrinsics, origin = Intrinsics.centered(focal_length, depth.shape), "from EXIF"
        else:
            intrinsics, origin = Intrinsics.from_field_of_view(ASSUMED_FIELD_OF_VIEW, depth.shape), "assumed"
        near, far = self.depth_range
        units = "meters" if is_metric else f"relative depth, assumed to span {near:g} to {far:g} m"
        degrees = np.degrees(2 * np.arctan(max(depth.shape) / 2 / intrinsics.fx))
        surface = unproject(depth if is_metric else near + (far - near) * depth, image, intrinsics, self.max_vertices)
        return surface, f"{units}; field of view {degrees:.0f} degrees, {origin}"
