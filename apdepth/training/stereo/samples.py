"""Turns a row into tensors of the training size, with ordinary augmentation."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from apdepth.errors import InputError
from apdepth.stereo import StereoConfig
from apdepth.stereo.pair_survey import working_scale
from apdepth.stereo.stereo_ops import resize_view
from apdepth.training.sampler import SampleIndex
from apdepth.training.stereo import colors
from apdepth.training.stereo.augundo import OTHER_CAMERA
from apdepth.training.stereo.datasets import CAMERA_FIELDS, TrainingPairs, labels_of, require_fields
from apdepth.training.stereo.objectives import Batch
from apdepth.training.stereo.recipe import StereoRecipe
from apdepth.training.validation import Row

_CACHED_PIXELS = 40_000_000
"""A set up to this size is decoded only once."""
_OTHER_TIME = {"left": "left_next", "right": "right_next", "left_next": "left", "right_next": "right"}


def _recolored(frame: Tensor, power: float, gains: np.ndarray) -> Tensor:
    return (colors.gamma(frame, torch.tensor(power)) * frame.new_tensor(gains).view(3, 1, 1)).clamp(0, 1)


def _mismatched(rng: Generator, frame: Tensor) -> Tensor:
    drift = torch.linspace(rng.uniform(-0.7, 0.7), rng.uniform(-0.7, 0.7), frame.shape[-1])
    rows = F.pad(frame, (0, 0, 1, 1), mode="replicate")
    frame = frame + drift.relu() * (rows[..., 2:, :] - frame) + (-drift).relu() * (rows[..., :-2, :] - frame)
    return _recolored(frame, rng.uniform(0.75, 1.3), rng.uniform(0.7, 1.3) * rng.uniform(0.93, 1.07, 3))


def _paste_near_object(rng: Generator, frames: Batch, labels: Tensor, max_disparity: int | None) -> None:
    """Real scenes seldom have a jump of 100 px, and a model that has seen none takes one for a false match."""
    height, width = labels.shape[2:]
    rows, columns = int(rng.integers(height // 4, height)), int(rng.integers(width // 12, width // 3))
    least, most = int(labels.max()) + 1, min(max_disparity or width, width - columns)
    if least > most:
        return
    disparity = int(rng.triangular(least, most + 1, most + 1))
    top, left = rng.integers(height - rows + 1), rng.integers(disparity, width - columns + 1)
    texture = frames["left"].flip(2, 3).roll(int(rng.integers(width)), 3)[..., :rows, :columns]
    roundness = rng.choice([2, 3, 20])
    y, x = (torch.linspace(-1, 1, side).abs() ** roundness for side in (rows, columns))
    inside = y[:, None] + x <= 1
    layers = (frames["left"], left, texture), (frames["right"], left - disparity, texture), (labels, left, disparity)
    for target, start, content in layers:
        window = target[..., top : top + rows, start : start + columns]
        window.copy_(torch.where(inside, content, window))


class Samples(torch.utils.data.Dataset[Batch]):
    """A sample depends on its index alone, so a resumed run repeats an unbroken one."""

    def __init__(self, sets: Sequence[TrainingPairs], recipe: StereoRecipe, config: StereoConfig) -> None:
        if not (size := recipe.crop_size or config.image_size):
            raise InputError("This model has no image_size, so the config needs a crop_size.")
        if recipe.crop_size and config.image_size:
            raise InputError("This model sees whole frames at its image_size. Pass --crop_size none --zoom 1 1.")
        if any(side % config.size_multiple for side in size):
            raise InputError(f"crop_size must be in multiples of {config.size_multiple} for this model.")
        self.sets, self.recipe, self.config, self.size = sets, recipe, config, np.array(size)
        self.needs = recipe.objective.needs
        self._cache: dict[tuple[int, int], Row] = {}

    def _row(self, index: SampleIndex) -> Row:
        rows = self.sets[index.dataset].rows
        if (row := self._cache.get((index.dataset, index.row))) is None:
            row = rows[index.row]
            require_fields(row, self.needs)
            if len(rows) * row["left"][..., 0].size <= _CACHED_PIXELS:
                self._cache[index.dataset, index.row] = row
        return row

    def _window(self, rng: Generator, index: SampleIndex, shape: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        """The (top, left) and (height, width) to cut out."""
        if not self.recipe.crop_size:
            return np.stack([(0, 0), shape])
        scale = working_scale(self.config, (shape[1], shape[0]), self.sets[index.dataset].max_disparity)
        scale = max(scale * np.exp(rng.uniform(*np.log(self.recipe.zoom))), *(self.size / shape))
        extent = np.minimum((self.size / scale).round().astype(int), shape)
        center = rng.integers(shape)
        if labels is not None and len(known := np.argwhere(labels[::4, ::4] > 0)):  # KITTI has none in the sky.
            center = 4 * known[rng.integers(len(known))]
        return np.stack([np.clip(center - extent // 2, 0, shape - extent), extent])

    def _offset(self, rng: Generator, labels: np.ndarray, room: tuple[int, int]) -> int:
        """How far right of the left crop to cut the right one, so that all labels stay within the model's range."""
        if rng.random() >= self.recipe.augmentation.offset or not (known := labels[labels > 0]).size:
            return 0
        reach = (self.config.max_disparity or 0) * labels.shape[1] / self.size[1]
        span = max(reach - known.max(), 0) if rng.random() < 0.4 else 1 - max(known.min(), 1)
        return int(np.clip(rng.random() * span, *room))

    def __getitem__(self, index: SampleIndex) -> Batch:
        rng, row, plain = index.generator(), self._row(index), self.recipe.augmentation
        shape = np.array(row["left"].shape[:2])
        labels = labels_of(row) if self.needs.labels else None
        (top, left), (height, width) = self._window(rng, index, shape, labels)
        y_scale, x_scale = self.size / (height, width)
        extras, offset = {}, 0
        if labels is not None:
            labels = labels[top : top + height, left : left + width]
            offset = self._offset(rng, labels, (-left, shape[1] - width - left))
            moved = torch.tensor((labels > 0) * (labels + offset) * x_scale, dtype=torch.float32)
            extras["labels"] = F.interpolate(moved[None, None], self.size.tolist(), mode="nearest-exact")

        mirrored = rng.random() < plain.mirror
        reversed_time = rng.random() < plain.reverse_time and row.get("left_next") is not None
        frames = {}
        for name in self.needs.frames:
            source = OTHER_CAMERA[name] if mirrored and plain.exchange_views else name
            source = _OTHER_TIME[source] if reversed_time else source
            start = left + offset * name.startswith("right")
            cut = torch.tensor(row[source][top : top + height, start : start + width]).permute(2, 0, 1)[None]
            frames[name] = resize_view(cut / 255, self.size.tolist()).contiguous()
        if mirrored:
            frames = {name: frame.flip(-1) for name, frame in frames.items()}
        if rng.random() < plain.color:
            power, gains = rng.uniform(0.8, 1.2), rng.uniform(0.5, 2) * rng.uniform(0.8, 1.2, 3)
            frames = {name: _recolored(frame, power, gains) for name, frame in frames.items()}
        if plain.paste and rng.random() < plain.paste:
            _paste_near_object(rng, frames, extras["labels"], self.config.max_disparity)
        if rng.random() < plain.mismatch:
            frames["right"] = _mismatched(rng, frames["right"])

        if self.needs.pose:
            fx, fy, cx, cy = (row[name] for name in CAMERA_FIELDS)
            cx, cy = (cx - left + 0.5) * x_scale - 0.5, (cy - top + 0.5) * y_scale - 0.5
            matrix = [[fx * x_scale, 0, self.size[1] - 1 - cx if mirrored else cx], [0, fy * y_scale, cy], [0, 0, 1]]
            extras["intrinsics"] = torch.tensor([matrix], dtype=torch.float32)
        return {name: tensor[0] for name, tensor in (frames | extras).items()}
