"""A monocular sample: an image with depth in meters."""

from typing import IO

import numpy as np
from PIL import Image

from apdepth.data.decoding import read_mask, read_photo, require_same_size, typical_value
from apdepth.data.task import Sample, Task
from apdepth.errors import InputError
from apdepth.geometry.crops import KITTI_HEIGHT, KITTI_WIDTH, crop_mask, kitti_cut
from apdepth.io.maps import known_values, read_measurements

_PLAUSIBLE_METERS = (0.01, 1000)
NYU_SOURCES = ("nyu", "nyu_v2")


def _read_headerless(image_file: IO[bytes], depth_file: IO[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """ETH3D's depth is bare float32 in the sensor's order, so the photo's EXIF rotation must not be applied."""
    try:
        image = np.array(Image.open(image_file).convert("RGB"))
    except OSError as error:
        raise InputError(f"cannot read {image_file.name}: {error}") from error
    content = depth_file.read()
    if len(content) != (expected := 4 * image.shape[0] * image.shape[1]):
        raise InputError(
            f"sizes differ: {depth_file.name} has {len(content)} bytes, but float32 depth for {image_file.name} "
            f"takes {expected}"
        )
    return image, known_values(np.frombuffer(content, "<f4").reshape(image.shape[:2]), 1)


def _require_meters(depth: np.ndarray, valid: np.ndarray, name: str) -> None:
    nearest, farthest = _PLAUSIBLE_METERS
    if (median := typical_value(depth, valid)) is not None and not nearest <= median <= farthest:
        raise InputError(
            f"{name} has implausible units: its median depth comes to {median:.4g} m. Set depth_scale to its stored "
            "units per meter (1000 for millimeters). If that depth is right, give max_depth in metadata.jsonl."
        )


def _decode(row: Sample) -> Sample:
    image_file, depth_file = row["image_file"], row["depth_file"]
    if row.get("headerless"):
        image, depth = _read_headerless(image_file, depth_file)
    else:
        image = read_photo(image_file)
        depth = read_measurements(depth_file, row.get("depth_scale"), "depth_scale")
        require_same_size(depth, depth_file, image, image_file)

    valid = depth > (row.get("min_depth") or 0)
    if row.get("valid_file"):
        valid &= read_mask(row["valid_file"], image, image_file) != 0
    far = read_mask(row["far_file"], image, image_file) != 0 if row.get("far_file") else np.zeros_like(valid)
    if row.get("max_depth"):
        beyond = depth >= row["max_depth"]
        valid &= ~beyond
        if not row.get("beyond_is_unknown"):
            far |= beyond
    elif not row.get("is_finished"):  # An export was checked when it was written.
        _require_meters(depth, valid, depth_file.name)
    valid &= ~far
    if row["source"] in NYU_SOURCES:  # Outside this crop lies the white border, whose depth is made up.
        valid &= crop_mask("nyu_eigen", valid.shape)

    arrays = {"image": image, "depth": depth, "valid": valid, "far": far}
    if not row.get("kitti_cut"):
        return arrays
    if depth.shape[0] < KITTI_HEIGHT or depth.shape[1] < KITTI_WIDTH:
        raise InputError(f"{image_file.name} is smaller than KITTI's {KITTI_WIDTH} wide and {KITTI_HEIGHT} high")
    return {name: kitti_cut(pixels) for name, pixels in arrays.items()}


DEPTH = Task(
    name="depth",
    roles=("image", "depth", "valid", "far"),
    required=("image", "depth"),
    photos=("image",),
    numbers=("depth_scale", "max_depth"),
    camera_fields=(),
    decode=_decode,
)
