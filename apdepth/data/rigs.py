"""A stereo dataset's calibration: each row's camera fields, and the rectification of raw pairs."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image

from apdepth.calibration import Calibration, read_calibration
from apdepth.data.decoding import Frame
from apdepth.data.task import Sample
from apdepth.errors import InputError
from apdepth.io.images import load_image, load_images
from apdepth.io.orientation import upright_intrinsics, upright_size
from apdepth.io.roots import FileSpan, open_span

if TYPE_CHECKING:
    from apdepth.stereo.rectifying import PairRectifier

_INTRINSICS = ("fx", "fy", "cx", "cy")


def _read_rig(files: tuple[FileSpan, ...]) -> Calibration:
    # By its path, one file of a ROS pair finds the other.
    return read_calibration([open_span(file) if file.member else file.path for file in files]).require_rig()


def _new_rectifier(rig: Calibration, views: str | None) -> "PairRectifier":
    from apdepth.stereo.rectifying import PairRectifier  # The stereo package is slow to import.

    return PairRectifier(rig, views)


@lru_cache(maxsize=8)
def _raw_rectifier(files: tuple[FileSpan, ...]) -> "PairRectifier":
    return _new_rectifier(_read_rig(files), "raw")


def _shape_of(photo: FileSpan) -> tuple[tuple[int, int], int]:
    """The upright width and height, and the EXIF orientation. Most files need no decoding for that."""
    with suppress(OSError):
        image = Image.open(open_span(photo), formats=["JPEG", "PNG"])
        if Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) == 1:  # A PNG's own method decodes it.
            return image.size, 1
    loaded = load_image(open_span(photo))
    return loaded.image.size, loaded.orientation


def _fields(calibration: Calibration) -> Sample:
    fields = asdict(calibration.intrinsics) | {"baseline_m": calibration.baseline_m, "doffs": calibration.doffs}
    return {name: value for name, value in fields.items() if value is not None and not math.isnan(value)}


def _from_files(files: tuple[FileSpan, ...], row: Sample, views: str | None) -> Sample:
    """The camera fields of all the rows that share these files, going by one of them."""
    size, orientation = _shape_of(row["left_file"])
    rig = _read_rig(files)
    calibration, settings = rig.for_image(size, orientation), {"calibrated_for": (*size, orientation)}
    if views != "raw" and not calibration.has_raw_rig:
        return _fields(calibration) | settings
    left, right = load_images([open_span(row["left_file"]), open_span(row["right_file"])])
    rectifier = _new_rectifier(rig, views)
    *_, calibration = rectifier(left.image, right.image, orientation)
    return _fields(calibration) | settings | ({"raw_rig": files} if rectifier.rectification else {})


def _turned_numbers(row: Sample) -> Sample:
    (width, height), orientation = _shape_of(row["left_file"])
    fx, fy, cx, cy = row["fx"], row.get("fy") or row["fx"], row["cx"], row["cy"]
    turned = upright_intrinsics(fx, fy, cx, cy, upright_size((height, width), orientation), orientation)
    return {} if orientation == 1 else dict(zip(_INTRINSICS, turned, strict=True))


def add_cameras(rows: list[Sample], is_published: bool, views: str | None) -> None:
    """Give each row the camera fields of its upright, rectified pair. Its own numbers come before its file's."""
    by_numbers, by_files = defaultdict(list), defaultdict(list)
    for row in rows:
        if row.keys() >= {"fx", "cx", "cy"}:
            by_numbers[tuple(map(row.get, _INTRINSICS))].append(row)
        if files := row.pop("calibration", None):
            by_files[files].append(row)
    for group in by_numbers.values():
        turned = _turned_numbers(group[0])
        for row in group:
            row |= turned
    for files, group in by_files.items():
        # A recording often begins with a dark or blurred pair.
        fields = _fields(_read_rig(files)) if is_published else _from_files(files, group[len(group) // 2], views)
        for row in group:
            row |= fields if "raw_rig" in fields else fields | row


def fit_to_rig(views: dict[str, np.ndarray], row: Sample, frame: Frame) -> dict[str, np.ndarray]:
    """A row's views, rectified if they are raw. They must be like the pair that gave its camera fields."""
    if not (calibrated_for := row.get("calibrated_for")):
        return views
    width, height, orientation = calibrated_for
    margin = 0 if "raw_rig" in row else 0.03  # KITTI's rectified frames differ by a few pixels.
    if orientation != frame.orientation or not np.allclose(frame.pixels.shape[:2], (height, width), rtol=margin):
        raise InputError(
            f"{frame.name} differs in size or EXIF orientation from the other pairs of its calibration, which are "
            f"{width}x{height}. Put it in another folder, with a calibration of its own."
        )
    if "raw_rig" not in row:
        return views
    rectifier = _raw_rectifier(tuple(FileSpan(*file) for file in row["raw_rig"]))
    rectified: dict[str, np.ndarray] = {}
    for left, right in (("left", "right"), ("left_next", "right_next")):
        if left in views or right in views:
            pair = rectifier(views.get(left, frame.pixels), views.get(right, frame.pixels), orientation)
            rectified |= {left: np.asarray(pair[0]), right: np.asarray(pair[1])}
    return {role: rectified[role] for role in views}
