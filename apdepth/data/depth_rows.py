"""A monocular sample: an image with depth in meters."""

from typing import IO

import numpy as np
from PIL import Image

from apdepth.data.decoding import Frame
from apdepth.data.task import Sample, Task
from apdepth.errors import InputError
from apdepth.geometry.crops import KITTI_HEIGHT, KITTI_WIDTH, crop_mask, kitti_cut
from apdepth.io.images import LoadedImage, load_image
from apdepth.io.maps import known_values, scaled_values
from apdepth.io.units import require_plausible_depth

NYU_SOURCES = ("nyu", "nyu_v2")
_UNIT_REMEDY = (
    "Set depth_scale to its stored units per meter (1000 for millimeters, 1 for meters). "
    "If that depth is right, give max_depth in the metadata."
)


def _read_headerless(image_file: IO[bytes], depth_file: IO[bytes]) -> tuple[Frame, np.ndarray]:
    """ETH3D's depth is bare float32 in the sensor's order, so the photo's EXIF rotation must not be applied."""
    try:
        image = Image.open(image_file).convert("RGB")
    except OSError as error:
        raise InputError(f"cannot read {image_file.name}: {error}") from error
    content = depth_file.read()
    if len(content) != (expected := 4 * image.width * image.height):
        raise InputError(
            f"sizes differ: {depth_file.name} has {len(content)} bytes, but float32 depth for {image_file.name} "
            f"takes {expected}"
        )
    stored = np.frombuffer(content, "<f4").reshape(image.height, image.width)
    return Frame(LoadedImage(image), image_file.name), known_values(stored, 1)


def _decode(row: Sample) -> Sample:
    image_file, depth_file = row["image_file"], row["depth_file"]
    scale = row.get("depth_scale") or row.get("default_scale")
    if row.get("headerless"):
        frame, depth = _read_headerless(image_file, depth_file)
    else:
        frame = Frame(load_image(image_file), image_file.name)
        stored = frame.read_map(depth_file)
        depth = scaled_values(stored, scale, depth_file.name, "depth_scale")
        if sky := row.get("stored_sky"):  # Elsewhere, the largest integer marks a hole.
            depth[stored == sky] = sky / scale

    valid = depth > (row.get("min_depth") or 0)
    if row.get("valid_file"):
        valid &= frame.read_mask(row["valid_file"])
    far = frame.read_mask(row["far_file"]) if row.get("far_file") else np.zeros_like(valid)
    if row.get("max_depth"):
        beyond = depth >= row["max_depth"]
        valid &= ~beyond
        if not row.get("beyond_is_unknown"):
            far |= beyond
    valid &= ~far
    if not (row.get("max_depth") or row.get("is_finished")):  # What apdepth saved was checked when it was read.
        require_plausible_depth(depth[valid], depth_file.name, _UNIT_REMEDY, unit_is_stated=scale is not None)
    if row["source"] in NYU_SOURCES:  # Outside this crop lies the white border, whose depth is made up.
        valid &= crop_mask("nyu_eigen", valid.shape)

    arrays = {"image": frame.pixels, "depth": depth, "valid": valid, "far": far}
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
    numbers=("depth_scale", "min_depth", "max_depth"),
    camera_fields=(),
    decode=_decode,
)
