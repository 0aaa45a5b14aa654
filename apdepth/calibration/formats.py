"""What the values of each kind of calibration file mean."""

import math
import re
from dataclasses import replace

import numpy as np

from apdepth.calibration.cameras import Calibration, Camera, intrinsics_of, rigid_motion
from apdepth.calibration.keys import Values
from apdepth.errors import InputError
from apdepth.geometry.cameras import Intrinsics
from apdepth.io.units import (
    require_plausible_baseline,
    require_plausible_focal_length,
    split_unit,
    to_meters,
    units_per_meter,
)

_LENSES = {
    "pinhole": "pinhole plumbbob rationalpolynomial radtan radialtangential brownconrady opencv none",
    "fisheye": "fisheye equidistant equi kannalabrandt kannalabrandt4 opencvfisheye",
}
_CAMERA_KEYS = ("K1", "P1", "P2", "Q", "fx", "focal_length", "prect02", "prect00")


def _is_rotation(matrix: np.ndarray) -> bool:
    return bool(np.abs(matrix @ matrix.T - np.eye(3)).max() < 0.02 and np.linalg.det(matrix) > 0)


def _rotation(values: Values, key: str) -> np.ndarray:
    numbers = values.numbers(key, 9, 3)
    if len(numbers) == 3:
        from scipy.spatial.transform import Rotation  # Slow to import, and seldom needed.

        return Rotation.from_rotvec(numbers).as_matrix()
    if not _is_rotation(numbers.reshape(3, 3)):
        raise InputError(f"{values.name}: {values.written[key]} is not a rotation matrix")
    return numbers.reshape(3, 3)


def _motion(values: Values, key: str) -> np.ndarray:
    matrix = values.numbers(key, 16, 12).reshape(-1, 4)
    if not _is_rotation(matrix[:3, :3]) or matrix[3:, :3].any():
        raise InputError(f"{values.name}: {values.written[key]} must be [R | t], row by row, with R a rotation")
    return rigid_motion(matrix[:3, :3], matrix[:3, 3])


def prepare(values: Values) -> Values:
    """Settle what depends on the file that a key is in, so that several files can be merged."""
    if "" in values and len(values.texts) == 1:
        matrix = values.numbers("", 9, 12, 16)
        is_motion = len(matrix) > 9 and _is_rotation(matrix.reshape(-1, 4)[:3, :3])
        values.rename(**{"": "extrinsics" if is_motion else "K1"})
    if "R" in values and "T" in values and not any(key in values for key in _CAMERA_KEYS):
        values.rename(R="lidar_R", T="lidar_T")
    if "P1" in values and not any(key in values for key in ("P2", "K2", "p0", "T")):  # ROS has a file for each camera.
        values.rename(R="R1")
        if values.numbers("P1", 12)[[3, 7]].any():
            values.rename(**{f"{key}1": f"{key}2" for key in ("K", "D", "R", "P", "model", "width", "height")})
    return values


def _intrinsics(values: Values, key: str) -> Intrinsics:
    numbers = values.numbers(key, 12) if key[0] in "Pp" else values.numbers(key, 9, 4, 12, 16)
    if len(numbers) == 4:
        return Intrinsics(*numbers.tolist())
    matrix = numbers.reshape(3, 3) if len(numbers) == 9 else numbers.reshape(-1, 4)[:3, :3]
    if not np.allclose(matrix[2], [0, 0, 1], atol=1e-6):
        raise InputError(
            f"{values.name}: {values.written[key]} must be [fx 0 cx; 0 fy cy; 0 0 1], row by row. "
            "MATLAB and Open3D store it transposed"
        )
    return intrinsics_of(matrix)


def _size(values: Values, side: str) -> tuple[int | None, int | None]:
    for each in (side, "1", "2"):
        if f"size{each}" in values:
            width, height = values.numbers(f"size{each}", 2)
            return int(width), int(height)
        if f"width{each}" in values or f"height{each}" in values:
            return int(values.pixels(f"width{each}", 0)) or None, int(values.pixels(f"height{each}", 0)) or None
    return None, None


def _lens(values: Values, side: str) -> str | None:
    if values.texts.get("camera_model", "pinhole") != "pinhole":
        raise InputError(f"{values.name} has the camera model {values.texts['camera_model']}. Only pinhole is read")
    key = f"model{side}" if f"model{side}" in values else "model1"
    if key not in values:
        return "fisheye" if values.texts.get("fisheye", "").lower() in ("1", "1.0", "true", "yes") else None
    word = re.sub(r"[\W_]", "", values.texts[key].lower())
    for lens, names in _LENSES.items():
        if word in names.split():
            return lens
    if values.written[key].lower() in ("model", "lens"):  # It may be the product's name.
        return None
    raise InputError(
        f"{values.name} has the distortion model {values.texts[key]!r}. "
        "The known ones are pinhole (plumb_bob, rational_polynomial, radtan) and fisheye (equidistant)"
    )


def _raw_camera(values: Values, side: str, intrinsics: Intrinsics) -> Camera:
    lens, terms = _lens(values, side), values.coefficients()
    if values.texts.get(f"D{side}", "").strip("[] "):
        terms = values.numbers(f"D{side}", *((4,) if lens == "fisheye" else (4, 5, 8, 12, 14))).tolist()
    elif terms and lens == "fisheye":
        terms = terms[:2] + terms[4:6]
    elif f"D{side}" in values:
        terms = []
    if lens is None and not (terms and len(terms) == 4 and any(terms)):
        lens = "pinhole"
    rectification = _rotation(values, f"R{side}") if f"R{side}" in values else None
    return Camera(intrinsics, *_size(values, side), None if terms is None else tuple(terms), lens, rectification)


def _has_distortion(*cameras: Camera) -> bool:
    """Such cameras are raw, so a baseline does not make them a rectified rig: rectifying changes the focal length."""
    return any(any(camera.distortion or ()) for camera in cameras)


def _from_matrices(values: Values) -> Calibration:
    """OpenCV's, which NumPy files, ROS and Kalibr follow. Lengths are in the file's unit."""
    raw = [_raw_camera(values, side, _intrinsics(values, f"K{side}")) for side in "12" if f"K{side}" in values]
    if len(raw) == 2 and not any(key in values for key in ("T", "P2", "Q", "baseline", "left_to_right")):
        values.rename(lidar_R="R", lidar_T="T")  # Two cameras need their pose before a LiDAR needs its.
    camera, baseline, doffs, pose = None, None, 0.0, None
    if "P1" in values or "P2" in values:
        camera = Camera(_intrinsics(values, "P1" if "P1" in values else "P2"), *_size(values, "1"))
    if "P2" in values and camera:
        left_offset = values.numbers("P1", 12)[3] if "P1" in values else 0
        baseline = (left_offset - values.numbers("P2", 12)[3]) / (camera.intrinsics.fx or math.inf)
        doffs = _intrinsics(values, "P2").cx - camera.intrinsics.cx
    elif "Q" in values:
        q = values.numbers("Q", 16).tolist()
        camera = Camera(Intrinsics(q[11], q[11], -q[3], -q[7]), *_size(values, "1"))
        baseline, doffs = 1 / (q[14] or math.inf), q[15] / (q[14] or math.inf)
    elif "baseline" in values and "T" not in values and (camera or not _has_distortion(*raw)):
        camera = camera or Camera(raw[0].intrinsics, *_size(values, "1"))
        baseline, doffs = math.nan, values.pixels("doffs", raw[-1].intrinsics.cx - raw[0].intrinsics.cx if raw else 0)
    if len(raw) == 2:
        if "left_to_right" in values:
            pose = _motion(values, "left_to_right")
        elif "R" in values and "T" in values:
            pose = rigid_motion(_rotation(values, "R"), values.numbers("T", 3))
        elif baseline and raw[0].rectification is not None and (right := raw[1].rectification) is not None:
            pose = rigid_motion(right.T @ raw[0].rectification, right.T @ [-baseline, 0, 0])
    return Calibration(tuple(raw) if "K1" in values else (), pose, camera, baseline, doffs)


def _from_numbers(values: Values) -> Calibration:
    """A file typed by hand. With a baseline and no distortion, it is of a rectified rig."""
    values.rename(focal_length="fx")
    fx = values.pixels("fx")
    if ("cx" in values) != ("cy" in values):
        raise InputError(f"{values.name} needs both cx and cy, or neither")
    intrinsics = Intrinsics(fx, values.pixels("fy", fx), values.pixels("cx", math.nan), values.pixels("cy", math.nan))
    raw = _raw_camera(values, "1", intrinsics)
    if "baseline" not in values or _has_distortion(raw):
        return Calibration((raw,))
    camera = Camera(intrinsics, *_size(values, "1"))
    return Calibration(rectified_camera=camera, baseline_m=math.nan, doffs=values.pixels("doffs", 0.0))


def _from_middlebury(values: Values) -> Calibration:
    camera = Camera(_intrinsics(values, "K1"), *_size(values, "1"))
    offset = _intrinsics(values, "K2").cx - camera.intrinsics.cx if "K2" in values else None
    return Calibration(rectified_camera=camera, baseline_m=math.nan, doffs=values.pixels("doffs", offset))


def _from_kitti(values: Values, index: int) -> Calibration:
    """Cameras 0 and 1 are the gray pair, and 2 and 3 the color pair. All frames are given from camera 0's."""
    values.rename(P1="p1", P2="p2", prect00="p0", prect01="p1", prect02="p2", prect03="p3")
    values.rename(r0rect="rrect00", rrect="rrect00")
    if index == 2 and "p2" not in values:
        index = 0
    projection = values.numbers(f"p{index}", 12).reshape(3, 4)
    size = values.numbers(f"srect0{index}", 2).astype(int).tolist() if f"srect0{index}" in values else (None, None)
    camera = Camera(_intrinsics(values, f"p{index}"), *size)
    calibration = Calibration(rectified_camera=camera)
    if index % 2 == 0 and f"p{index + 1}" in values:
        right = values.numbers(f"p{index + 1}", 12)
        baseline = (projection[0, 3] - right[3]) / (camera.intrinsics.fx or math.inf)
        calibration = replace(calibration, baseline_m=baseline, doffs=float(right[2] - projection[0, 2]))

    raw, poses = [], []
    for each in (f"0{number}" for number in range(index, index // 2 * 2 + 2)):
        if all(key + each in values for key in ("k", "d", "s", "r", "t", "rrect")):
            width, height = values.numbers(f"s{each}", 2).astype(int).tolist()
            distortion, rectification = tuple(values.numbers(f"d{each}", 5)), _rotation(values, f"rrect{each}")
            raw.append(Camera(_intrinsics(values, f"k{each}"), width, height, distortion, "pinhole", rectification))
            poses.append(rigid_motion(_rotation(values, f"r{each}"), values.numbers(f"t{each}", 3)))
    pose = poses[1] @ np.linalg.inv(poses[0]) if len(poses) == 2 else None

    if (extrinsics := _extrinsics(values)) is not None and np.linalg.det(camera.matrix):
        rotation = _rotation(values, "rrect00") if "rrect00" in values else np.eye(3)
        extrinsics = rigid_motion(rotation, np.linalg.solve(camera.matrix, projection[:, 3])) @ extrinsics
    return replace(calibration, raw_cameras=tuple(raw), left_to_right=pose, extrinsics=extrinsics)


def _extrinsics(values: Values) -> np.ndarray | None:
    if "lidar_R" in values:
        return rigid_motion(_rotation(values, "lidar_R"), values.numbers("lidar_T", 3))
    return _motion(values, "extrinsics") if "extrinsics" in values else None


def _rig_in_meters(calibration: Calibration, values: Values, unit: str | None, usual_unit: str) -> Calibration:
    """A baseline of NaN stands for the file's `baseline`, which may carry a unit of its own."""
    name = f"the baseline of {values.name}"
    baseline, pose = calibration.baseline_m, calibration.left_to_right
    meters_per_unit = to_meters(1.0, name, unit, usual_unit)
    lengths = [] if pose is None else [float(np.linalg.norm(pose[:3, 3]))]
    if baseline is not None and math.isnan(baseline):
        if (text := values.texts.get("baseline")) is None:
            return replace(calibration, baseline_m=None)
        baseline, is_stated = to_meters(text, name, unit, usual_unit), bool(unit or split_unit(text)[1])
        require_plausible_baseline(baseline, name, unit_is_stated=is_stated)
    elif baseline is not None:
        if baseline <= 0:
            raise InputError(f"in {values.name}, the second camera must stand to the right of the first")
        lengths.append(baseline)
        baseline = float(baseline * meters_per_unit)
    for length in lengths:
        try:
            require_plausible_baseline(length * meters_per_unit, name, unit_is_stated=unit is not None)
        except InputError as error:
            raise InputError(
                f"{values.name} gives a baseline of {length:g} and {f'the unit {unit}' if unit else 'no unit'}. "
                "Name the unit in which the board was measured: add `unit: mm` to the file, or pass it (--calib_unit)"
            ) from error
    if pose is not None:
        pose = rigid_motion(pose[:3, :3], pose[:3, 3] * meters_per_unit)
    return replace(calibration, baseline_m=baseline, left_to_right=pose)


def interpret(values: Values, unit: str | None, kitti_camera: int) -> Calibration:
    own_unit, usual_unit = values.texts.get("unit"), "m"
    has_matrices = any(key in values for key in ("K1", "P1", "P2", "Q"))
    values.refuse_unknown_keys(
        is_typed=not has_matrices and any(key in values for key in ("fx", "focal_length", "baseline"))
    )
    if any(key in values for key in ("prect00", "prect02", "p0", "p3", "r0rect")):
        calibration, own_unit = _from_kitti(values, kitti_camera), "m"
    elif values.written.get("K1", "").lower() == "cam0":
        calibration, usual_unit = _from_middlebury(values), "mm"
    elif has_matrices:
        calibration = _from_matrices(values)
    elif "fx" in values or "focal_length" in values:
        calibration = _from_numbers(values)
    elif _extrinsics(values) is not None:
        calibration = Calibration()
    else:
        raise InputError(
            f"{values.name} has no camera. It needs a camera matrix (K, K1, camera_matrix), P1 or Q from OpenCV, "
            "ROS, Kalibr, KITTI or Middlebury, or the line `focal_length: PIXELS`"
        )

    for word in filter(None, (unit, own_unit)):
        if units_per_meter(word) is None:
            raise InputError(f"{values.name}: {word!r} is no unit of length. Use m, cm or mm")
    if unit and own_unit and units_per_meter(unit) != units_per_meter(own_unit):
        raise InputError(f"{values.name} has its own unit, {own_unit}, so do not give another")
    unit = unit or own_unit
    for camera in filter(None, (calibration.rectified_camera, *calibration.raw_cameras)):
        for focal_length in (camera.intrinsics.fx, camera.intrinsics.fy):
            require_plausible_focal_length(focal_length, f"the focal length of {values.name}")
    if calibration.extrinsics is None and (extrinsics := _extrinsics(values)) is not None:
        offset = extrinsics[:3, 3] * to_meters(1.0, values.name, unit)
        if not unit and np.linalg.norm(offset) > 10:
            raise InputError(f"{values.name} puts the LiDAR {np.linalg.norm(offset):.0f} m away. Add `unit: mm` or cm")
        calibration = replace(calibration, extrinsics=rigid_motion(extrinsics[:3, :3], offset))
    try:
        return replace(_rig_in_meters(calibration, values, unit, usual_unit), name=values.name)
    except InputError as error:  # One photo needs no baseline.
        return replace(calibration, baseline_m=None, left_to_right=None, name=values.name, rig_problem=str(error))
