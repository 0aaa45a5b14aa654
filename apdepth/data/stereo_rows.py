"""A stereo sample: a rectified pair, with the left view's disparity in pixels where it is known."""

import numpy as np

from apdepth.data.decoding import read_mask, read_photo, require_same_size, typical_value
from apdepth.data.task import Sample, Task
from apdepth.errors import InputError
from apdepth.io.maps import read_measurements

CAMERA_FIELDS = ("fx", "fy", "cx", "cy", "baseline_m", "doffs")
_PLAUSIBLE_DISPARITY = 0.5  # A smaller median means fractions of the width, or a scale applied twice.


def _read_disparity(row: Sample, left: np.ndarray) -> np.ndarray:
    if not (stream := row.get("disparity_file")):
        return np.zeros(left.shape[:2], dtype=np.float32)
    disparity = read_measurements(stream, row.get("disparity_scale"), "disparity_scale")
    require_same_size(disparity, stream, left, row["left_file"])
    median = typical_value(disparity, disparity > 0)
    if median is not None and not _PLAUSIBLE_DISPARITY <= median < left.shape[1]:
        raise InputError(
            f"{stream.name} has implausible units: its median disparity comes to {median:.4g} px in an image "
            f"{left.shape[1]} px wide. Set disparity_scale to its stored units per pixel (256 for KITTI's PNGs)."
        )
    return disparity


def _decode(row: Sample) -> Sample:
    left_file = row["left_file"]
    left = read_photo(left_file)
    views = {
        role: require_same_size(read_photo(stream), stream, left, left_file)
        if (stream := row.get(f"{role}_file"))
        else None
        for role in ("right", "left_next", "right_next")
    }
    disparity = _read_disparity(row, left)
    valid = disparity > 0
    if row.get("valid_file"):
        valid &= read_mask(row["valid_file"], left, left_file) != 0

    visible = valid.copy() if row.get("includes_occluded") is False else None
    if row.get("visible_file"):
        mask = read_mask(row["visible_file"], left, left_file)
        visible = valid & (mask != 0)
        if mask.dtype == np.uint8:  # Middlebury marks occluded pixels 128; KITTI gives a second, 16-bit map.
            visible &= mask != 128
    return {"left": left, **views, "disparity": disparity, "valid": valid, "visible": visible}


STEREO = Task(
    name="stereo",
    roles=("left", "right", "disparity", "valid", "visible", "left_next", "right_next"),
    required=("left", "right"),
    photos=("left", "right", "left_next", "right_next"),
    numbers=("disparity_scale", *CAMERA_FIELDS),
    camera_fields=CAMERA_FIELDS,
    decode=_decode,
)
