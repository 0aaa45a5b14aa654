"""A user's calibration file as the camera that turns disparity into meters."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from apdepth.errors import InputError
from apdepth.geometry.cameras import Intrinsics, StereoCamera
from apdepth.io.calibration import read_calibration
from apdepth.io.lists import numbered_lines
from apdepth.io.roots import NamedBytes

_MAX_BYTES = 1_000_000
_METERS = {"m": 1, "cm": 0.01, "mm": 0.001}
_LONGEST_LIKELY_BASELINE = 2
_KITTI_OR_MIDDLEBURY = re.compile(r"^(cam0|p_rect_02|p3)\s*[:=\s]", re.IGNORECASE | re.MULTILINE)
_STATED_WIDTH = re.compile(r"^(?:width|s_rect_02)\s*[:=\s]\s*(\d+\.?\d*(?:e\+?\d+)?)", re.IGNORECASE | re.MULTILINE)


class _Settings:
    """A YAML file's top level. OpenCV's matrices are mappings with their numbers under `data`."""

    def __init__(self, path: Path, text: str) -> None:
        # OpenCV's first line is no valid directive, and people also write `key = value` or `key:value`.
        text = re.sub(r"^%YAML.*", "", "\n".join(text.splitlines()), flags=re.IGNORECASE | re.MULTILINE)
        text, keys = re.subn(r"^(\w[\w .-]{0,60}?)[ \t]*[:=][ \t]*", r"\1: ", text, flags=re.MULTILINE)
        try:
            content = yaml.load(text, yaml.BaseLoader)  # This loader builds no objects, and passes over tags.
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} is neither a KITTI nor a Middlebury calibration, nor YAML: {error}") from error
        pairs = content.items() if isinstance(content, dict) else ()
        self.path, self.values = path, {re.sub(r"[\W_]", "", key.lower()): value for key, value in pairs}
        if len(self.values) < keys and pairs:
            raise InputError(f"{path} gives a key more than once")

    def numbers(self, count: int, *names: str) -> list[float] | None:
        if (name := next((name for name in names if name in self.values), None)) is None:
            return None
        value: Any = self.values[name]
        if isinstance(value, dict):
            value = next((entry for key, entry in value.items() if key.lower() == "data"), None)
        rows = value if isinstance(value, list) else [value]
        try:
            numbers = [float(field) for row in rows for field in (row if isinstance(row, list) else [row])]
        except (TypeError, ValueError):
            numbers = []
        if len(numbers) != count or not all(map(math.isfinite, numbers)):
            raise InputError(f"{self.path}: {name} needs {count} plain number(s) such as 1.5")
        return numbers

    def rig(self) -> tuple[float, float, float]:
        """The focal length, the baseline in the file's unit, and `doffs`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if (left := self.numbers(12, "p1", "pl", "pleft")) and (right := self.numbers(12, "p2", "pr", "pright")):
                return left[0], np.divide(left[3] - right[3], left[0]), right[2] - left[2]
            if q := self.numbers(16, "q"):
                return q[11], np.divide(1, q[14]), np.divide(q[15], q[14])
        if (focal := self.numbers(1, "focallength", "fx")) and (baseline := self.numbers(1, "baselinem", "baseline")):
            return focal[0], baseline[0], (self.numbers(1, "doffs") or [0])[0]
        raise InputError(
            f"{self.path} does not describe a rectified rig. It needs KITTI's P_rect_02 and P_rect_03, Middlebury's "
            "cam0, P1 and P2 or Q from OpenCV's stereoRectify, or `focal_length: PIXELS` and `baseline: METERS`"
        )


def _from_yaml(settings: _Settings, unit: str | None) -> StereoCamera:
    fx, baseline, doffs = map(float, settings.rig())
    if not (fx > 0 and 0 < baseline < math.inf):
        raise InputError(
            f"{settings.path} gives a focal length of {fx:g} and a baseline of {baseline:g}. Both must be positive: "
            "the second camera must stand to the right of the first"
        )
    # OpenCV measures in whatever unit the chessboard's squares were given in.
    if unit is None and baseline > _LONGEST_LIKELY_BASELINE and "baselinem" not in settings.values:
        raise InputError(f"{settings.path} gives a baseline of {baseline:g} and no unit. Pass --calib_unit m, cm or mm")
    return StereoCamera(fx, baseline * _METERS[unit or "m"], doffs)


def _open(path: Path) -> tuple[NamedBytes, _Settings | None, float | None]:
    """The file, its settings if it is YAML, and the image width that it states."""
    with path.open("rb") as stream:
        content = stream.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MB, so it is not a calibration file")
    lines = "\n".join(line for _, line in numbered_lines(NamedBytes(content, str(path))))
    if _KITTI_OR_MIDDLEBURY.search(lines):
        stated = _STATED_WIDTH.search(lines)
        return NamedBytes(content, str(path)), None, float(stated[1]) if stated else None
    settings = _Settings(path, content.decode("utf-8-sig"))
    width = settings.numbers(1, "imagewidth", "width") or settings.numbers(2, "imagesize", "size")
    return NamedBytes(content, str(path)), settings, width[0] if width else None


def _require_width(path: Path, stated: float | None, actual: int) -> None:
    if stated and abs(stated - actual) > 1:
        raise InputError(
            f"{path} is for images {stated:g} px wide, and these are {actual}. If they were resized, scale the focal "
            "length alike and pass it with --focal_length (for a stereo pair, with --doffs and --baseline)"
        )


def read_camera(path: str | Path, size: tuple[int, int] | None = None, unit: str | None = None) -> StereoCamera:
    """Read a KITTI, Middlebury or OpenCV YAML file, or a YAML file with `focal_length` and `baseline`.

    Args:
        size: The images' (width, height). A file that states another width is refused.
        unit: `m`, `cm` or `mm`, for a YAML file's baseline. Without it, one of up to 2 is taken to be in meters.
    """
    path = Path(path)
    content, settings, width = _open(path)
    if unit and (settings is None or "baselinem" in settings.values):
        raise InputError(f"{path} has its own unit, so leave out --calib_unit")
    if settings:
        camera = _from_yaml(settings, unit)
    else:
        numbers = read_calibration(content)
        camera = StereoCamera(numbers["fx"], numbers["baseline_m"], numbers["doffs"])
    if size:
        _require_width(path, width, size[0])
    return camera


def read_intrinsics(path: str | Path, size: tuple[int, ...]) -> Intrinsics:
    """The left or only camera of a calibration file, for images of (height, width). Distortion is not undone."""
    path = Path(path)
    content, settings, width = _open(path)
    if settings is None:
        numbers = read_calibration(content)
        intrinsics = Intrinsics(numbers["fx"], numbers["fy"], numbers["cx"], numbers["cy"])
    elif matrix := settings.numbers(12, "p1", "pl", "pleft") or settings.numbers(9, "cameramatrix", "k", "m1", "k1"):
        (fx, _, cx), (_, fy, cy) = np.reshape(matrix, (3, -1))[:2, :3].tolist()
        intrinsics = Intrinsics(fx, fy, cx, cy)
    elif q := settings.numbers(16, "q"):
        intrinsics = Intrinsics(q[11], q[11], -q[3], -q[7])
    elif focal := settings.numbers(1, "focallength", "fx"):
        centered = vars(Intrinsics.centered(focal[0], size))
        intrinsics = Intrinsics(**{name: (settings.numbers(1, name) or [value])[0] for name, value in centered.items()})
    else:
        raise InputError(
            f"{path} has no camera. It needs camera_matrix, P1 or Q from OpenCV, or `focal_length: PIXELS`"
        )
    _require_width(path, width, size[1])
    if min(intrinsics.fx, intrinsics.fy) <= 0:
        raise InputError(f"{path} gives a focal length that is not positive")
    return intrinsics
