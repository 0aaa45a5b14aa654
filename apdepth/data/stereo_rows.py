"""A stereo sample: a rectified pair, with the left view's disparity in pixels where it is known."""

import numpy as np

from apdepth.data.decoding import Frame
from apdepth.data.rigs import fit_to_rig
from apdepth.data.task import Sample, Task
from apdepth.errors import InputError
from apdepth.io.images import load_images
from apdepth.io.maps import scaled_values
from apdepth.io.units import typical_value

CAMERA_FIELDS = ("fx", "fy", "cx", "cy", "baseline_m", "doffs")
_VIEWS = ("left", "right", "left_next", "right_next")
_PLAUSIBLE_DISPARITY = 0.5  # A smaller median means fractions of the width, or a scale applied twice.


def _read_disparity(row: Sample, frame: Frame) -> np.ndarray:
    height, width = frame.pixels.shape[:2]
    if not (stream := row.get("disparity_file")):
        return np.zeros((height, width), dtype=np.float32)
    disparity = scaled_values(frame.read_map(stream), row.get("disparity_scale"), stream.name, "disparity_scale")
    if (median := typical_value(disparity)) is not None and not _PLAUSIBLE_DISPARITY <= median < width:
        raise InputError(
            f"{stream.name} has implausible units: its median disparity comes to {median:.4g} px in an image "
            f"{width} px wide. Set disparity_scale to its stored units per pixel (256 for KITTI's PNGs)."
        )
    return disparity


def _decode(row: Sample) -> Sample:
    streams = {role: stream for role in _VIEWS if (stream := row.get(f"{role}_file"))}
    photos = dict(zip(streams, load_images(streams.values()), strict=True))
    frame = Frame(photos["left"], streams["left"].name)
    views = {role: frame.require_size(np.asarray(photos[role].image), streams[role].name) for role in streams}
    disparity = _read_disparity(row, frame)
    valid = disparity > 0
    if row.get("valid_file"):
        valid &= frame.read_mask(row["valid_file"])

    visible = valid.copy() if row.get("includes_occluded") is False else None
    if row.get("visible_file"):
        mask = frame.read_map(row["visible_file"], as_gray=True)
        visible = valid & (mask != 0)
        if mask.dtype == np.uint8:  # Middlebury marks occluded pixels 128; KITTI gives a second, 16-bit map.
            visible &= mask != 128
    labels = {"disparity": disparity, "valid": valid, "visible": visible}
    return dict.fromkeys(_VIEWS) | fit_to_rig(views, row, frame) | labels


STEREO = Task(
    name="stereo",
    roles=("left", "right", "disparity", "valid", "visible", "left_next", "right_next"),
    required=("left", "right"),
    photos=_VIEWS,
    numbers=("disparity_scale", *CAMERA_FIELDS),
    camera_fields=CAMERA_FIELDS,
    decode=_decode,
)
