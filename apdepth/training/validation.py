"""Scores and pictures of a model on held-out data. Processes share the work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object
from PIL import Image

from apdepth.errors import InputError
from apdepth.training.data_config import ForValidation
from apdepth.training.sampler import evenly_spaced

Row = Mapping[str, Any]
Scores = dict[str, dict[str, float]]
"""Each set's mean errors."""
Assessment = tuple[dict[str, float] | None, Image.Image | None]
"""A row's errors, unless it cannot be scored, and its picture, if one was asked for."""
_PICTURES_PER_SET, _PICTURE_SIDE = 4, 1920


@dataclass(frozen=True)
class Validation:
    sets: Sequence[tuple[ForValidation, Sequence[Row]]]
    assess: Callable[[Row, bool], Assessment]
    unit: str
    """What a row is called in the scores: images or pairs."""

    def __call__(self, accelerator: Accelerator) -> tuple[Scores, dict[str, Image.Image]]:
        scores, pictures = {}, {}
        for dataset, rows in self.sets:
            indices = evenly_spaced(len(rows), dataset.max_samples)
            shown = {indices[position] for position in evenly_spaced(len(indices), _PICTURES_PER_SET)}
            own_share = indices[accelerator.process_index :: accelerator.num_processes]
            results = sorted(gather_object([(index, *self.assess(rows[index], index in shown)) for index in own_share]))
            if not (scored := [errors for _, errors, _ in results if errors]):
                raise InputError(f"None of the {self.unit} of the validation set {dataset.name} can be scored.")
            metrics = dict.fromkeys(metric for errors in scored for metric in errors)
            means = {name: float(np.mean([one[name] for one in scored if name in one])) for name in metrics}
            scores[dataset.name] = means | {self.unit: len(scored), "skipped": len(results) - len(scored)}
            for index, _, picture in results:
                if picture:
                    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
                    pictures[f"{dataset.name}-{index}"] = picture
        return scores, pictures
