"""Whether an image holds both views of a pair."""

import numpy as np
from PIL import Image

from apdepth.io.layouts import LAYOUTS, split_views
from apdepth.stereo.pair_survey import show_one_scene


def evident_layout(image: Image.Image | np.ndarray) -> str | None:
    """The layout whose halves show one scene, raw or rectified. `None` for an ordinary photo."""
    picture = image if isinstance(image, Image.Image) else Image.fromarray(image)
    return next((layout for layout in LAYOUTS if show_one_scene(*split_views(picture, layout))), None)
