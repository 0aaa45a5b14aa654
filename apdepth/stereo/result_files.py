"""The files that `apdepth stereo` writes for a pair."""

from pathlib import Path

import numpy as np
from PIL import Image

from apdepth.io.color import colorize
from apdepth.io.outputs import Content, write_output
from apdepth.stereo.matching import StereoResult

KITTI_SCALE = 256
KITTI_LIMIT = np.iinfo(np.uint16).max / KITTI_SCALE


def kitti_picture(disparity: np.ndarray) -> Image.Image:
    """16 bits of 1/256 px. 0 means unknown, which is the only honest value for what the format cannot hold."""
    stored = (disparity * KITTI_SCALE).round().clip(min=1)
    stored[disparity > KITTI_LIMIT] = 0
    return Image.fromarray(stored.astype(np.uint16))


def disparity_picture(disparity: np.ndarray) -> Image.Image:
    """Near is red and far is blue, as in the pictures of depth."""
    far, near = np.quantile(disparity.flat[:: disparity.size // 100_000 + 1], [0.005, 0.995]).tolist()
    return colorize(disparity, far, max(near, far + 1), "Spectral_r")


def write_result(result: StereoResult, depth: np.ndarray | None, prefix: Path) -> None:
    """Write `<prefix>_disp.npy` and its companions. `depth` is in meters."""

    def write(ending: str, content: Content | None, meaning: str = "") -> None:
        path = prefix.with_name(prefix.name + ending)
        if content is None:  # An earlier run's file would not belong to the new disparity.
            path.unlink(missing_ok=True)
        else:
            write_output(path, content, meaning)

    occlusion = None if result.occluded is None else Image.fromarray(result.occluded * np.uint8(255))
    write("_disp.png", kitti_picture(result.disparity), "disparity in 1/256 pixels; 0 is unknown")
    write("_disp_colored.png", disparity_picture(result.disparity), "disparity, as colors")
    write("_occlusion.png", occlusion, "255 where the right view does not confirm the disparity")
    write("_depth_m.npy", depth)
    write("_disp.npy", result.disparity)
