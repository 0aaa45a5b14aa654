"""Pinhole geometry. Depth is measured along the optical axis, and pixel centers are at whole numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from apdepth.errors import InputError


@dataclass(frozen=True)
class StereoCamera:
    """A rectified pair, in pixels of the left image. `doffs` is the right principal point's x minus the left one's.

    Example:
        >>> float(StereoCamera(fx=700, baseline_m=0.1).depth(np.array(35.0)))
        2.0
    """

    fx: float
    baseline_m: float
    doffs: float = 0.0

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "StereoCamera | None":
        """The camera of a stereo row or a calibration, or `None` if it does not know `fx` and `baseline_m`."""
        if fields["fx"] is None or fields["baseline_m"] is None:
            return None
        return cls(float(fields["fx"]), float(fields["baseline_m"]), float(fields.get("doffs") or 0))

    def depth(self, disparity: np.ndarray) -> np.ndarray:
        """Meters, as fx * baseline / (disparity + doffs): infinite or negative where that sum is not positive."""
        with np.errstate(divide="ignore"):
            return self.fx * self.baseline_m / (disparity + self.doffs)


def planar_depth(distance: np.ndarray, focal_length: float) -> np.ndarray:
    """Turn HxW distances from the camera's center into depth, for a principal point in the middle of the image."""
    height, width = distance.shape
    rows, columns = np.ogrid[:height, :width]
    ray_length = np.sqrt((columns - (width - 1) / 2) ** 2 + (rows - (height - 1) / 2) ** 2 + focal_length**2)
    return distance * focal_length / ray_length


@dataclass(frozen=True)
class Intrinsics:
    """A pinhole camera's focal lengths and principal point, in pixels.

    Example:
        >>> round(Intrinsics.from_field_of_view(90, (480, 640)).fx)
        320
    """

    fx: float
    fy: float
    cx: float
    cy: float

    @classmethod
    def centered(cls, focal_length: float, size: tuple[int, ...]) -> "Intrinsics":
        """Square pixels and a central principal point, for an image of (height, width)."""
        return cls(focal_length, focal_length, (size[1] - 1) / 2, (size[0] - 1) / 2)

    @classmethod
    def from_field_of_view(cls, degrees: float, size: tuple[int, ...]) -> "Intrinsics":
        """`degrees` spans the longer side."""
        if not 0 < degrees < 180:
            raise InputError(f"a field of view lies between 0 and 180 degrees, not at {degrees:g}")
        return cls.centered(max(size) / 2 / float(np.tan(np.radians(degrees) / 2)), size)

    def field_of_view(self, size: tuple[int, ...]) -> float:
        """In degrees, across the longer side of an image of (height, width)."""
        extent = size[1] / self.fx if size[1] >= size[0] else size[0] / self.fy
        return float(np.degrees(2 * np.arctan(extent / 2)))

    def resized(self, size: tuple[int, ...], new_size: tuple[int, ...]) -> "Intrinsics":
        """For the same view at another (height, width)."""
        down, across = new_size[0] / size[0], new_size[1] / size[1]
        return Intrinsics(
            self.fx * across, self.fy * down, (self.cx + 0.5) * across - 0.5, (self.cy + 0.5) * down - 0.5
        )

    def rays_at(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """...x3: the points at depth 1 behind those pixels, with x right, y up and z at the viewer."""
        x, y = np.broadcast_arrays((columns - self.cx) / self.fx, (self.cy - rows) / self.fy)
        return np.stack([x, y, np.broadcast_to(-1, x.shape)], -1, dtype=np.float32)

    def rays(self, size: tuple[int, ...]) -> np.ndarray:
        """HxWx3: `rays_at` for every pixel."""
        return self.rays_at(np.arange(size[1]), np.arange(size[0])[:, None])
