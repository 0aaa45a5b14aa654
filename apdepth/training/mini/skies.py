"""Views of a wide, plain sky, which a prior that has seen many plain walls takes for one."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d

from apdepth.training.mini.views import Labelled, LabelledImages

_LEAST_SKY = 0.12
_HUES = [(0.35, 0.55, 1.0), (0.55, 0.75, 1.0), (0.25, 0.45, 0.8), (0.9, 0.95, 1.0), (1.0, 0.75, 0.6)]


def _cut_to_the_sky(rng: np.random.Generator, images: LabelledImages) -> Labelled:
    for index in rng.permutation(len(images)):
        image, disparity = images[int(index)]
        height, width = disparity.shape[1:]
        if (disparity == 0).float().mean() > _LEAST_SKY:
            rows = int(height * rng.uniform(0.6, 1))
            columns = min(width, rows * 3 // 2)
            left = rng.integers(width - columns + 1)
            return image[:, :rows, left : left + columns], disparity[:, :rows, left : left + columns]
    raise ValueError("A source with `plain_sky` needs images that show sky, such as rendered scenes.")


def plain_sky_view(rng: np.random.Generator, images: LabelledImages) -> Labelled:
    """The upper part of an outdoor image, under a cloudless sky of any hour, with a vignette and JPEG's bands."""
    image, disparity = _cut_to_the_sky(rng, images)
    y, x = torch.linspace(0, 1, image.shape[1])[:, None], torch.linspace(0, 1, image.shape[2])
    light = np.exp(rng.uniform(np.log(0.25), 0))
    top, bottom = (
        torch.tensor((rng.choice(_HUES) + rng.normal(0, 0.04, 3)) * light * rng.uniform(low, 1)).float()[:, None, None]
        for low in (0.5, 0.8)
    )
    share = avg_pool2d((disparity == 0).float(), 3, 1, 1, count_include_pad=False)
    colour = torch.lerp((image / 2 + 0.5) * rng.uniform(light, 1), top + y * (bottom - top), share)
    colour = colour * torch.exp(-rng.uniform(0, 3) * ((x - rng.normal(0.5, 0.1)) ** 2 + (y - 0.55) ** 2))
    return _as_jpeg(rng, colour + rng.uniform(0, 0.008) * torch.randn_like(share)) * 2 - 1, disparity


def _as_jpeg(rng: np.random.Generator, colour: Tensor) -> Tensor:
    file = io.BytesIO()
    pixels = (colour.clamp(0, 1) * 255).round().byte().movedim(0, -1).numpy()
    Image.fromarray(pixels).save(file, "JPEG", quality=int(rng.integers(70, 98)))
    return torch.from_numpy(np.array(Image.open(file))).movedim(-1, 0) / 255
