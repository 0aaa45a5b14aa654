"""Batches of one shape each, drawn from a recipe's sources."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from training.mini.augmentation import random_view, without_outlines
from training.mini.prior_recipe import PriorRecipe
from training.mini.sources import LabeledImages, labeled_arrays

_PATCH = 14
_ASPECTS, _ASPECT_SHARES = (4 / 3, 3 / 2, 1, 3 / 4, 3.3), (0.42, 0.2, 0.13, 0.16, 0.09)
_WIDE_ASPECT, _WIDE_BOOST = 2, 12


class Batch(NamedTuple):
    images: Tensor
    """BxHxWx3 uint8."""
    disparities: Tensor
    exact: Tensor


def size_of(patches: int, aspect: float) -> tuple[int, int]:
    """The (height, width) of about so many patches."""
    rows, columns = (max(1, round(count**0.5)) for count in (patches / aspect, patches * aspect))
    return rows * _PATCH, columns * _PATCH


class Batches(torch.utils.data.Dataset[Batch]):
    """A batch depends on the seed and its number alone, so workers and resuming change nothing."""

    def __init__(self, recipe: PriorRecipe) -> None:
        self.recipe = recipe
        self.rows = [LabeledImages(source).rows for source in recipe.sources]
        self.weights = np.array([source.weight for source in recipe.sources])
        # Wide batches favor the sources that were shot that way, such as KITTI.
        shapes = np.array([labeled_arrays(rows[0])[1].shape for rows in self.rows])
        self.wide_weights = self.weights * np.where(shapes[:, 1] > _WIDE_ASPECT * shapes[:, 0], _WIDE_BOOST, 1)

    def __getitem__(self, number: int) -> Batch:
        rng = np.random.default_rng([self.recipe.seed, number])
        aspect = rng.choice(_ASPECTS, p=_ASPECT_SHARES)
        size = size_of(rng.choice(self.recipe.patch_counts), aspect)
        weights = self.wide_weights if aspect > _WIDE_ASPECT else self.weights
        samples = []
        for index in rng.choice(len(weights), self.recipe.train_batch_size, p=weights / weights.sum()):
            source, rows = self.recipe.sources[index], self.rows[index]
            image, disparity = labeled_arrays(rows[int(rng.integers(len(rows)))])
            if source.outlines == "misplaced":
                disparity = without_outlines(disparity)
            samples.append((*random_view(rng, (image, disparity), size, source.plain_sky), source.outlines == "exact"))
        return Batch(*(torch.from_numpy(np.stack(column)) for column in zip(*samples, strict=True)))
