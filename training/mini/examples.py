"""What the U-Net learns from: a photo with a degraded and a clean depth map."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import max_pool2d
from tqdm.auto import tqdm

from apdepth.mono.pipeline_apdepth import log_depth, processing_size, resize
from datasets_scripts.rendering.photos import Photos
from training.mini.degradation import degrade, fill_holes, sharpened_estimate, soften
from training.mini.sources import LabeledImages, SourceConfig, disparity_to_depth

_LONGER_SIDES = (640, 640, 800)
_PRIOR_SIZES = (2 / 3, 1, 1, 13 / 9)
"""The number of patches that the prior sees, as a multiple of its usual number."""
_SOFTENED_SHARE = 0.6
_SMOOTH_WINDOW, _SMOOTH_RANGE = 11, 0.08
"""On an unlabeled photo, the estimate is right wherever its log depth varies by less than this in such a window."""


class ExampleSource(SourceConfig):
    kind: Literal["depth", "stereo", "photos"] = "depth"  # type: ignore[assignment]
    """On `photos`, which have no labels, the U-Net learns to leave smooth surfaces as the prior gives them."""
    limit: PositiveInt | None = None
    """Use only so many images."""
    repeats: PositiveInt = 1
    """Each image gives so many examples, with different degradations."""
    estimated_share: float = Field(0, ge=0, le=1)
    """The examples whose degraded map is the prior's own estimate. In the others it is blurred truth."""
    restored_contrast: float = Field(0, ge=0, le=1)
    """See `sharpened_estimate`."""
    exact_slopes: bool = True
    """Whether the labels are fine enough to give normals."""


class Example(NamedTuple):
    pixels: Tensor
    """4xHxW uint8: the photo, and where its clean depth is known."""
    depths: Tensor
    """2xHxW in [-1, 1]: degraded and clean."""


class _Images(torch.utils.data.Dataset[dict[str, Any]]):
    """The part of an example that needs no prior, which workers make."""

    def __init__(self, source: ExampleSource) -> None:
        self.source = source
        self.images = Photos([source.location]) if source.kind == "photos" else LabeledImages(source)
        self.count = min(len(self.images), source.limit or len(self.images))

    def __len__(self) -> int:
        return self.count * self.source.repeats

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng, image = np.random.default_rng(index), self.images[index % self.count]
        photo, disparity = image if isinstance(image, tuple) else (torch.tensor(image).movedim(-1, 0) / 127.5 - 1, None)
        size = processing_size((photo.shape[1], photo.shape[2]), int(rng.choice(_LONGER_SIDES)))
        photo = (resize(photo[None], size)[0] * 127.5 + 127.5).round().clamp(0, 255).byte()
        made = {"photo": photo, "prior_size": rng.choice(_PRIOR_SIZES).item()}
        if disparity is None:
            return made
        disparity = resize(disparity[None], size, "nearest")[0]
        truth = disparity_to_depth(fill_holes(disparity)[None], true_zero=True)[0]
        made |= {"known": ~disparity.isnan(), "truth": truth}
        if rng.random() >= self.source.estimated_share:
            made["degraded"] = (soften if rng.random() < _SOFTENED_SHARE else degrade)(rng, truth)
        return made


def _estimate(pipeline: Any, photo: Tensor, prior_size: float) -> Tensor:
    config = pipeline.prior.config
    usual, config.input_patches = config.input_patches, round(prior_size * config.input_patches)
    try:
        return pipeline.prior_map(photo[None] / 127.5 - 1)[0]
    finally:
        config.input_patches = usual


def _is_smooth(depth: Tensor) -> Tensor:
    level = log_depth(depth)
    highest, lowest = max_pool2d(torch.cat([level, -level]), _SMOOTH_WINDOW, 1, _SMOOTH_WINDOW // 2).chunk(2)
    return highest + lowest < _SMOOTH_RANGE


@torch.no_grad()
def make_examples(source: ExampleSource, pipeline: Any, device: torch.device, workers: int) -> Iterator[Example]:
    """On `device`. `pipeline` supplies the estimates, if the source needs any."""
    loader = torch.utils.data.DataLoader(_Images(source), batch_size=None, num_workers=workers)
    for made in tqdm(loader, desc=source.location, mininterval=5):
        photo, known, clean, degraded = (
            made[name].to(device) if name in made else None for name in ("photo", "known", "truth", "degraded")
        )
        assert photo is not None
        if degraded is None:
            degraded = _estimate(pipeline, photo, made["prior_size"])
            if clean is not None and known is not None:
                clean = sharpened_estimate(degraded, clean, known, source.restored_contrast)
        if clean is None or known is None:
            clean, known = degraded, _is_smooth(degraded)
        yield Example(torch.cat([photo, known.byte()]), torch.cat([degraded, clean]))
