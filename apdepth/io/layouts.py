"""Both views of a pair in one image, as stereo cameras and 3D video have them."""

from typing import TypeVar

import numpy as np
from PIL import Image

from apdepth.errors import InputError

LAYOUTS = ("side_by_side", "over_under")
Picture = TypeVar("Picture", Image.Image, np.ndarray)


def split_views(image: Picture, layout: str) -> tuple[Picture, Picture]:
    """The left and right views of a PIL image or an HxW[xC] array. The left view is the left or the upper half."""
    if layout not in LAYOUTS:
        raise InputError(f"the layout is {' or '.join(LAYOUTS)}, not {layout!r}")
    width, height = image.size if isinstance(image, Image.Image) else image.shape[1::-1]
    across, down = (width // 2, height) if layout == "side_by_side" else (width, height // 2)
    if not across * down:
        raise InputError(f"an image of {width}x{height} does not hold two views")
    if isinstance(image, Image.Image):
        return image.crop((0, 0, across, down)), image.crop((width - across, height - down, width, height))
    return image[:down, :across], image[height - down :, width - across :]
