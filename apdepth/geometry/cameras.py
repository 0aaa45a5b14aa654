"""Pinhole geometry. Depth is measured along the optical axis, and pixel centers are at whole numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from apdepth.errors import InputError


@dataclass(frozen=True)
class StereoCamera:
    """A rectified pair, in pixels of the left image. `doffs` is the right principal point's x minus the left one's."""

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
    """In pixels."""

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
