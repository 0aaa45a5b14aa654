"""A row of a dataset as training sees it: mirrored, measured for normalization and resized."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from apdepth.errors import InputError
from apdepth.mono.image_processor import processing_size, resize
from apdepth.training.mono.recipe import Recipe, TrainingSet
from apdepth.training.mono.targets import DepthRange, quantile_range
from apdepth.training.sampler import SampleIndex
from apdepth.training.validation import Row


@dataclass(frozen=True)
class View:
    """
    Attributes:
        image: 1x3xHxW uint8.
        depth, valid, far: 1x1xHxW. Depth is in meters, and finite everywhere.
        depth_range: The quantiles of valid depth, taken before resizing.
    """

    image: Tensor
    depth: Tensor
    valid: Tensor
    far: Tensor
    depth_range: DepthRange


@dataclass(frozen=True)
class Sample:
    """
    Attributes:
        crop_position: How far down and across a crop lies, from 0 to 1.
        skipped: How many unusable rows this one stands in for.
    """

    view: View
    crop_position: tuple[float, float]
    skipped: int


def make_view(
    row: Row, dataset: TrainingSet, quantile: float, flip: bool = False, default_resolution: int | None = None
) -> View | None:
    """`None` if the row's depth cannot be a target."""
    if (depth_range := quantile_range(row["depth"], row["valid"], quantile)) is None:
        return None
    resolution = default_resolution if dataset.resolution is None else dataset.resolution
    size = dataset.size or processing_size(row["depth"].shape, resolution)

    def transform(pixels: np.ndarray, method: str = "nearest") -> Tensor:
        maps = torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)[None]
        maps = maps.flip(-1) if flip else maps
        if maps.shape[-2:] == size:
            return maps
        resized = resize(maps.float(), size, method)
        return (resized if maps.is_floating_point() else resized.round().clamp(0, 255)).to(maps.dtype)

    image = transform(row["image"], dataset.image_resampling)
    return View(
        image, transform(row["depth"]).nan_to_num(0), transform(row["valid"]), transform(row["far"]), depth_range
    )


@dataclass(frozen=True)
class Samples(torch.utils.data.Dataset[Sample]):
    """The samples that a `MixtureSampler` indexes. An unusable row gives way to a random one of the same set."""

    sets: Sequence[Sequence[Row]]
    recipe: Recipe
    default_resolution: int | None

    def __getitem__(self, index: SampleIndex) -> Sample:
        rows, dataset, generator = self.sets[index.dataset], self.recipe.training_data[index.dataset], index.generator()
        coin, down, across = generator.random(3).tolist()
        flip = self.recipe.random_flip and coin < 0.5

        def candidates() -> Iterator[int]:
            yield index.row
            yield from (row for row in generator.permutation(len(rows)).tolist() if row != index.row)

        for skipped, row in enumerate(candidates()):
            if view := make_view(rows[row], dataset, self.recipe.normalization_quantile, flip, self.default_resolution):
                return Sample(view, (down, across), skipped)
        raise InputError(f"No sample of {dataset.location} has usable depth.")
