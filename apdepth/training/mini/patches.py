"""Patches around the edges of dense depth maps, on which the VAE and the U-Net learn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from tqdm.auto import tqdm

from apdepth.mono.prior_scaling import disparity_to_depth
from apdepth.training.mini.flaws import degrade, fill_holes, sharpened_estimate, soften
from apdepth.training.mini.views import Labelled, LabelledImages, Source

_MARGIN = 16
"""Cut off after a patch is degraded, so that its border is as blurred as the rest."""
_EDGE_RATIO, _EDGE_SHARE, _CENTRES = 1.05, 0.85, 500
_ESTIMATED_SHARE = 0.85


class PatchSource(Source):
    limit: PositiveInt | None = None
    """Use only so many images."""
    estimate: bool = False
    """Whether the prior's own estimates are the usual flawed maps. Otherwise they are all degraded truth."""
    restored_contrast: float = Field(0, ge=0, le=1)
    """See `sharpened_estimate`."""
    faultless_share: float = Field(0, ge=0, le=1)
    """Of all patches, those whose flawed map is the truth at a lower resolution."""


class Patches(NamedTuple):
    """Bx3xHxW photos and Bx1xHxW depth in [-1, 1], and where that depth is measured."""

    photo: Tensor
    flawed: Tensor
    sound: Tensor
    known: Tensor


@dataclass(frozen=True)
class _Scene:
    maps: Tensor
    """The photo, the mask and the truth; then, if there is one, the prior's estimate and its sharpened form."""
    centres: np.ndarray
    faultless_share: float


def _scene(source: PatchSource, labelled: Labelled, prior_map: Callable[[Tensor], Tensor] | None) -> _Scene:
    photo, disparity = labelled
    known = ~disparity.isnan()
    disparity = fill_holes(disparity)
    truth = disparity_to_depth(disparity[None], true_zero=True)[0]
    maps = [photo, known, truth]
    if source.estimate:
        assert prior_map
        estimate = prior_map(photo[None])[0]
        maps += [estimate, sharpened_estimate(estimate, truth, known, source.restored_contrast)]

    rng, level = np.random.default_rng(0), np.log(disparity[0].numpy() + 1e-9)
    jumps = np.abs(np.diff(level, axis=0))[:, 1:] + np.abs(np.diff(level, axis=1))[1:]
    edges = np.argwhere(jumps > np.log(_EDGE_RATIO))
    centres = rng.integers(level.shape, size=(_CENTRES, 2))
    on_edges = min(len(edges), int(_EDGE_SHARE * _CENTRES))
    centres[:on_edges] = rng.choice(edges, on_edges, replace=False)
    return _Scene(torch.cat(maps).half(), centres, source.faultless_share)


class PatchSampler:
    """Holds the scenes in memory. `prior_map` is needed by the sources that `estimate`."""

    def __init__(self, sources: list[PatchSource], prior_map: Callable[[Tensor], Tensor] | None = None) -> None:
        self.shares = np.array([source.weight for source in sources]) / sum(source.weight for source in sources)
        self.pools = []
        for source in sources:
            images = LabelledImages(source)
            indices = tqdm(range(len(images))[: source.limit], desc=source.location, mininterval=5)
            with torch.no_grad():
                self.pools.append([_scene(source, images[index], prior_map) for index in indices])

    def draw(self, rng: np.random.Generator, count: int, side: int) -> Patches:
        pools = [self.pools[index] for index in rng.choice(len(self.pools), count, p=self.shares)]
        patches = torch.stack([_patch(rng, pool[rng.integers(len(pool))], side) for pool in pools])
        photo, flawed, sound, known = patches.split([3, 1, 1, 1], 1)
        return Patches(photo, flawed, sound, known > 0)


def _patch(rng: np.random.Generator, scene: _Scene, side: int) -> Tensor:
    outer = side + 2 * _MARGIN
    spare = np.subtract(scene.maps.shape[1:], outer)
    if spare.min() < 0:
        raise ValueError(f"Patches of {side} pixels need images of at least {outer} each way.")
    top, left = (rng.choice(scene.centres) - outer // 2 + rng.integers(-side // 4, side // 4, 2)).clip(0, spare)
    maps = scene.maps[:, top : top + outer, left : left + outer].float()
    photo, known, truth, estimated = maps[:3], maps[3:4], maps[4:5], maps[5:]
    if scene.faultless_share and rng.random() < scene.faultless_share:
        depths = torch.cat([soften(rng, truth), truth])
    elif len(estimated) and rng.random() < _ESTIMATED_SHARE:
        depths = estimated
    else:
        depths = torch.cat([degrade(rng, truth), truth])
    photo = photo[rng.permutation(3).tolist()] * rng.uniform(0.6, 1.1)
    patch = torch.cat([photo, depths, known])[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    return patch.flip(-1) if rng.random() < 0.5 else patch
