"""The regions of an image that benchmarks keep."""

import numpy as np

# Top, bottom, left and right, then the height and width of the frame that those numbers refer to.
CROPS = {
    "nyu_eigen": (45, 471, 41, 601, 480, 640),
    "kitti_eigen": (0.3324324, 0.91351351, 0.0359477, 0.96405229, 1, 1),
    "kitti_garg": (0.40810811, 0.99189189, 0.03594771, 0.96405229, 1, 1),
}
KITTI_HEIGHT, KITTI_WIDTH = 352, 1216


def crop_mask(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """An HxW mask that is true inside the named crop."""
    top, bottom, left, right, frame_height, frame_width = CROPS[name]
    height, width = shape
    mask = np.zeros(shape, dtype=bool)
    rows = slice(int(top * height / frame_height), int(bottom * height / frame_height))
    mask[rows, int(left * width / frame_width) : int(right * width / frame_width)] = True
    return mask


def kitti_cut(pixels: np.ndarray) -> np.ndarray:
    """The bottom-center 352x1216 pixels, which KITTI's depth benchmark keeps of frames of slightly varying size."""
    left = (pixels.shape[1] - KITTI_WIDTH) // 2
    return np.ascontiguousarray(pixels[-KITTI_HEIGHT:, left : left + KITTI_WIDTH])
