"""Augmented views of labelled images, with the frozen backbone's tokens cached on disk."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt
from safetensors.torch import load_file, save_file
from tqdm.auto import trange

from apdepth.data import load_depth_dataset, load_stereo_dataset
from apdepth.io.atomic import atomic_file
from apdepth.mono.image_processor import resize
from apdepth.mono.prior_scaling import prior_input, use_original_positions

Labelled = tuple[torch.Tensor, torch.Tensor]
"""A 3xHxW image in [-1, 1], and its 1xHxW disparity up to scale: 0 is sky and NaN is unknown."""
_ASPECTS = (4 / 3, 1, 3 / 4)
_WIDE_ASPECTS = (10 / 3, 2, 4 / 3)
_MIN_LABELLED_PIXELS = 100


class Source(BaseModel):
    model_config = ConfigDict(extra="forbid")

    location: str
    kind: Literal["depth", "stereo"] = "depth"
    only_sources: list[str] | None = None
    weight: PositiveFloat = 1.0


class CachedSource(Source):
    views: PositiveInt = 1
    """Per image. The first is the image itself."""


@dataclass(frozen=True)
class View:
    tokens_file: Path
    disparity: torch.Tensor
    """1xHxW at the prior's input size, with a mean of 1: 0 is sky and NaN is unknown."""

    def tokens(self) -> torch.Tensor:
        """Layers x rows x columns x width."""
        return load_file(self.tokens_file)["tokens"]


def labelled_image(row: Mapping[str, Any]) -> Labelled:
    if "left" in row:
        # Without calibration the offset is unknown. The median is typical of Middlebury's cropped views.
        offset = np.median(row["disparity"][row["valid"]]) if row["doffs"] is None else row["doffs"]
        image, disparity = row["left"], np.where(row["valid"], row["disparity"] + offset, np.nan)
    else:
        image, disparity = row["image"], 1 / np.where(row["valid"], row["depth"], np.nan)
        disparity[row["far"]] = 0
    return torch.tensor(image).movedim(-1, 0) / 127.5 - 1, torch.tensor(disparity, dtype=torch.float32)[None]


class LabelledImages:
    """A source's rows, read on demand."""

    def __init__(self, source: Source) -> None:
        load = load_stereo_dataset if source.kind == "stereo" else load_depth_dataset
        self.rows = load(source.location, only_sources=source.only_sources)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Labelled:
        return labelled_image(self.rows[index])


def augment(rng: np.random.Generator, image: torch.Tensor, disparity: torch.Tensor, mirror: bool) -> Labelled:
    height, width = image.shape[1:]
    aspect = rng.choice(_WIDE_ASPECTS if width > 2.5 * height else _ASPECTS, p=(0.6, 0.25, 0.15))
    rows = int(min(height, width / aspect) * rng.uniform(0.72, 0.97))
    columns = int(rows * aspect)
    top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
    image, disparity = (maps[:, top : top + rows, left : left + columns] for maps in (image, disparity))
    if mirror:
        image, disparity = image.flip(-1), disparity.flip(-1)
    colour = (image / 2 + 0.5) ** rng.uniform(0.75, 1.3)
    colour = torch.lerp(colour.mean(0), colour, rng.uniform(0.5, 1.4))
    gain = torch.tensor(rng.uniform(0.8, 1.15) * rng.normal(1, 0.05, (3, 1, 1)), dtype=torch.float32)
    return (colour * gain).clamp(0, 1) * 2 - 1, disparity


def backbone_tokens(backbone: Any, pixels: torch.Tensor) -> torch.Tensor:
    """Batch x layers x rows x columns x width."""
    layers = backbone(pixels.to(backbone.device, backbone.dtype)).feature_maps
    return torch.stack(layers, 1)[:, :, 1:].unflatten(
        2, [side // backbone.config.patch_size for side in pixels.shape[2:]]
    )


@torch.no_grad()
def cache_views(source: CachedSource, prior: Any, cache_dir: Path, seed: int) -> list[View]:
    """A view's file is named after its pixels and the backbone, so it cannot go stale."""
    use_original_positions(prior)
    views = []
    images = LabelledImages(source)
    for index in trange(len(images), desc=source.location, mininterval=5):
        original = images[index]
        for number in range(source.views):
            rng = np.random.default_rng([seed, index, number])
            image, disparity = augment(rng, *original, mirror=number % 2 == 1) if number else original
            pixels = prior_input(image[None], "imagenet", prior.config)
            height, width = pixels.shape[2:]
            disparity = resize(disparity[None], (height, width), "nearest")[0]
            if (disparity > 0).sum() < _MIN_LABELLED_PIXELS:
                continue
            digest = hashlib.sha256(f"{prior.config.backbone_source}{pixels.shape}".encode() + pixels.numpy().tobytes())
            path = cache_dir / f"{digest.hexdigest()}.safetensors"
            if not path.exists():
                tokens = backbone_tokens(prior.backbone, pixels)[0]
                with atomic_file(path) as scratch:
                    save_file({"tokens": tokens.bfloat16().contiguous()}, scratch)
            views.append(View(path, (disparity / disparity[disparity > 0].mean()).half()))
    return views
