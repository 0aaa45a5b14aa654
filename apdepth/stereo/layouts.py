"""Both views in one image, as stereo cameras and 3D video have them."""

from typing import TypeVar

import numpy as np
from PIL import Image

from apdepth.errors import InputError
from apdepth.stereo.pair_survey import show_one_scene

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


def evident_layout(image: Image.Image | np.ndarray) -> str | None:
    """The layout whose halves show one scene, raw or rectified. `None` for an ordinary photo."""
    picture = image if isinstance(image, Image.Image) else Image.fromarray(image)
    return next((layout for layout in LAYOUTS if show_one_scene(*split_views(picture, layout))), None)
