"""The one reader of calibration files."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np

from apdepth.calibration.cameras import Calibration
from apdepth.calibration.formats import interpret, prepare
from apdepth.calibration.keys import Values
from apdepth.errors import InputError
from apdepth.io.calibration_files import read_entries, text_of

File = str | PathLike[str] | IO[bytes] | np.ndarray
CalibrationSource = Calibration | File | Sequence[File]
SUFFIXES = (".txt", ".yml", ".yaml", ".xml", ".json", ".npz")
_HALVES = [("left", "right"), ("Left", "Right"), ("intrinsic", "extrinsic"), ("cam_to_cam", "velo_to_cam")]
_PARTNERS = dict(_HALVES) | {second: first for first, second in _HALVES}


def _read(file: File) -> Values:
    if isinstance(file, np.ndarray):
        return prepare(Values("the array", [("", text_of(file))]))
    if isinstance(file, str | PathLike):
        with Path(file).open("rb") as stream:
            return _read(stream)
    if not hasattr(file, "read"):
        raise InputError(f"a calibration is a file, or a camera matrix as a NumPy array, not a {type(file).__name__}")
    return prepare(Values(str(file.name), read_entries(file)))


def _files_of(folder: Path) -> list[File]:
    if (kitti := folder / "calib_cam_to_cam.txt").is_file():
        return [kitti]
    files = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in SUFFIXES and path.name[0] != "."]
    if not 1 <= len(files) <= 2:
        raise InputError(f"{folder} holds {len(files)} files that may be a calibration. Name the one to use")
    return list(files)


def _partner(path: Path, values: Values) -> list[Values]:
    """ROS and OpenCV's sample keep a rig in two files, and KITTI its LiDAR in a second one."""
    name = re.sub("|".join(_PARTNERS), lambda match: _PARTNERS[match[0]], path.name)
    is_ros = ("P1" in values) != ("P2" in values) and ("K1" in values or "K2" in values)
    is_opencv = ("extrinsic" in name and "K2" in values) or ("intrinsic" in name and "R2" in values)
    if name == path.name or not path.with_name(name).is_file() or not (is_ros or is_opencv or "_to_cam" in name):
        return []
    partner = _read(path.with_name(name))
    return [] if partner.texts.keys() & values.texts.keys() else [partner]


def _kitti_camera(photo: str | PathLike[str] | None) -> int:
    folders = Path(photo).parts[-3:-1] if photo else ()
    numbers = [int(match[1]) for name in folders if (match := re.fullmatch(r"image_0?([0-3])", name))]
    return numbers[-1] if numbers else 2


def read_calibration(
    source: CalibrationSource, unit: str | None = None, *, photo: str | PathLike[str] | None = None
) -> Calibration:
    """Read a camera's or a stereo rig's calibration.

    It reads OpenCV's YAML, XML and JSON, ROS `camera_info`, Kalibr's camchain, `.npz`, KITTI, Middlebury, and lines
    such as `focal_length: 700` and `baseline: 120 mm`. What is implausible or ambiguous raises an `InputError`.

    Args:
        source: A file, or several that belong together. The other half of a ROS pair, OpenCV's `extrinsics.yml`
            and KITTI's `calib_velo_to_cam.txt` are found if they lie beside the first file. An array is a 3x3 camera
            matrix, or a LiDAR's 4x4 pose.
        unit: Of the lengths in a file that does not say, such as `"mm"`. Without it, a baseline of up to 2 is meters.
        photo: The left or only image's path. KITTI's files hold four cameras, and its folder says which took it.

    Example:
        ```python
        rig = apdepth.read_calibration("rig.yml").for_image((640, 360))
        rig.intrinsics.fx, rig.stereo.baseline_m
        ```
    """
    if isinstance(source, Calibration):
        return source
    files: list[File] = list(source) if isinstance(source, Sequence) and not isinstance(source, str) else [source]
    if len(files) == 1 and isinstance(files[0], str | PathLike) and Path(files[0]).is_dir():
        files = _files_of(Path(files[0]))
    parts = [_read(file) for file in files]
    if len(files) == 1 and isinstance(files[0], str | PathLike):
        parts += _partner(Path(files[0]), parts[0])
    merged = Values(" with ".join(part.name for part in parts))
    for part in parts:
        merged.unknown += part.unknown
        for key, text in part.texts.items():
            merged.add(key, text, part.written[key])
    return interpret(merged, unit, _kitti_camera(photo))
