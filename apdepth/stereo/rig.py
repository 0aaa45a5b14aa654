"""A calibration file as the camera that turns disparity into meters."""

from pathlib import Path

from apdepth.calibration import read_calibration
from apdepth.errors import InputError
from apdepth.geometry.cameras import StereoCamera


def read_camera(path: str | Path, size: tuple[int, int] | None = None, unit: str | None = None) -> StereoCamera:
    """The rectified rig of any file that `apdepth.read_calibration` reads, for images of (width, height)."""
    calibration = read_calibration(path, unit).require_rig()
    if camera := (calibration.for_image(size) if size else calibration).stereo:
        return camera
    raise InputError(f"{path} describes raw cameras. Give it to `match_stereo` as `calibration`, which rectifies")
