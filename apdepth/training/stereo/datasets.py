"""Opens a recipe's data, and checks that it suits the loss and the model."""

import math
import pkgutil
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from posixpath import basename
from typing import Any, cast

import numpy as np
import torch
from datasets import Dataset
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

from apdepth.data import load_stereo_dataset
from apdepth.errors import InputError, some_of
from apdepth.mono.fingerprints import fingerprint
from apdepth.stereo import StereoConfig
from apdepth.stereo.pair_survey import survey_pair, working_scale
from apdepth.training.sampler import evenly_spaced
from apdepth.training.stereo.predictions import Needs
from apdepth.training.stereo.recipe import StereoDatasetConfig, StereoRecipe, ValidationSet
from apdepth.training.stereo.toy_pairs import TOY_LOCATION, toy_pairs
from apdepth.training.validation import Row

CAMERA_FIELDS = ("fx", "fy", "cx", "cy")
_MOST_COMPARED, _MOST_HELD_OUT = 1000, 32
_UNRELATED_MISFIT = 0.9


@dataclass(frozen=True)
class TrainingPairs:
    rows: Sequence[Row]
    probability: float
    max_disparity: float
    """In pixels, for a typical pair."""


@dataclass(frozen=True)
class StereoData:
    training: list[TrainingPairs]
    validation: list[tuple[ValidationSet, Sequence[Row]]]
    fingerprint: str
    """Of the training sets' lengths and their checked pairs."""


def labels_of(row: Row) -> np.ndarray:
    """HxW disparity in pixels, 0 where it is not known."""
    if row.get("disparity") is None:
        return np.zeros(row["left"].shape[:2], np.float32)
    return row["disparity"] if row.get("valid") is None else np.where(row["valid"], row["disparity"], 0)


def require_fields(row: Row, needs: Needs) -> None:
    wanted = [*needs.frames, *(CAMERA_FIELDS if needs.pose else ())]
    if absent := [name for name in wanted if row.get(name) is None]:
        raise InputError(
            f"The sample {row['id']} has no {', '.join(absent)}, which this objective needs. With plain pairs, use "
            "`stereo`, or `four_pass` with a temporal_weight of 0."
        )


def _open(dataset: StereoDatasetConfig) -> Sequence[Row]:
    arguments = set(StereoDatasetConfig.model_fields) - {"location", "loader"}
    options = dataset.model_dump(include=arguments, exclude_none=True)
    if dataset.loader is None:
        is_toy = dataset.location == TOY_LOCATION
        return toy_pairs(dataset.split) if is_toy else load_stereo_dataset(dataset.location, **options)
    try:
        loader = pkgutil.resolve_name(dataset.loader)
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import the loader {dataset.loader}: {error}. Is it on PYTHONPATH?") from error
    if not len(rows := loader(dataset.location, **options)):
        raise InputError(f"{dataset.loader} found no pairs in {dataset.location}.")
    return rows


def _label_misfit(row: Row) -> float:
    """The difference of the edges that the labels match, over that of edges 4 px aside: 1 for unrelated labels."""
    left, right = (np.gradient(row[view].mean(-1, dtype=np.float32), axis=1) for view in ("left", "right"))
    labels = labels_of(row)
    y, x = np.nonzero((labels > 0) & (np.abs(left) >= np.quantile(np.abs(left[labels > 0]), 0.9)))
    errors = []
    for miss in (0, -4, 4):
        matched = np.round(x - labels[y, x] + miss).astype(int).clip(0, left.shape[1] - 1)
        errors.append(np.abs(left[y, x] - right[y, matched]).mean() + 1e-6)
    return float(errors[0] / np.mean(errors[1:]))


def _require_disparity_labels(location: str, rows: Iterable[Row]) -> None:
    misfits = [_label_misfit(row) for row in rows if labels_of(row).any()]
    if misfits and min(misfits) > _UNRELATED_MISFIT:
        raise InputError(
            f"The labels of {location} do not match its left views to its right ones. They must be the left view's "
            "disparity in pixels, and not depth: disparity = focal length * baseline / depth. Check disparity_scale."
        )


def _survey(location: str, rows: list[Row], needs: Needs, config: StereoConfig) -> float:
    """The set's typical largest disparity. One odd pair is no reason to refuse a set, but half of them are."""
    if not rows:
        return 0
    if needs.labels and not any(labels_of(row).any() for row in rows):
        raise InputError(f"The labels objective needs disparity maps, and {location} has none.")
    surveys = [survey_pair(Image.fromarray(row["left"]), Image.fromarray(row["right"])) for row in rows]
    problems = [f"In {row['id']}, {one.problem}." for row, one in zip(rows, surveys, strict=True) if one.problem]
    if 2 * len(problems) >= len(rows):
        advice = "Raw pairs need the calibration that `apdepth calibrate` writes (--calib)."
        raise InputError(
            f"{len(problems)} of {len(rows)} checked pairs of {location} are unusable. {problems[0]} {advice}"
        )
    if needs.labels:
        _require_disparity_labels(location, rows)
    largest = statistics.median(one.max_disparity for one in surveys)
    working_scale(config, rows[0]["left"].shape[1::-1], largest)  # Refuses a rig that is beyond the model.
    return largest


def _digest(row: Row) -> str:
    return fingerprint(torch.tensor(row["left"]))


def _require_held_out(training: Sequence[Row], validation: Iterable[tuple[ValidationSet, Sequence[Row]]]) -> None:
    """Left images are compared. Of a large set, those are a sample and all that have a validation image's file name."""
    digest_at = cache(lambda index: _digest(training[index]))
    for dataset, rows in validation:
        suspects = set(evenly_spaced(len(training), _MOST_COMPARED))
        if isinstance(training, Dataset) and isinstance(rows, Dataset):
            names = set(map(basename, rows["image_path"][:]))
            suspects |= {index for index, path in enumerate(training["image_path"][:]) if basename(path) in names}
        trained_on = set(map(digest_at, suspects))
        if shared := [row["id"] for row in rows if _digest(row) in trained_on]:
            raise InputError(
                f"Validation must be held out, but these pairs of {dataset.name} are trained on: {some_of(shared)}."
            )


def _split(rows: Sequence[Row], share: float) -> tuple[Any, Any]:
    """The last pairs are held out, since pairs from all over a recording would have near twins in training."""
    kept = max(len(rows) - min(math.ceil(share * len(rows)), _MOST_HELD_OUT), 1)
    return Subset(rows, range(kept)), Subset(rows, range(kept, len(rows)))  # type: ignore[arg-type]


def open_data(recipe: StereoRecipe, config: StereoConfig) -> StereoData:
    needs, training, held_out, digests = recipe.objective.needs, [], [], set()
    validation = [(dataset, _open(dataset)) for dataset in recipe.validation_data]
    for dataset in recipe.training_data:
        rows = _open(dataset)
        require_fields(rows[0], needs)
        _require_held_out(rows, validation)
        rows, last_rows = _split(rows, recipe.held_out_share)
        held_out.append(last_rows)
        count = min(recipe.checked_samples, len(rows))
        checked = [rows[index * len(rows) // count] for index in range(count)]
        digests |= set(map(_digest, checked))
        largest = _survey(dataset.location, checked, needs, config)
        training.append(TrainingPairs(rows, dataset.probability or len(rows), largest))
    for other, rows in validation if recipe.checked_samples else []:
        _require_disparity_labels(other.location, (rows[i] for i in evenly_spaced(len(rows), recipe.checked_samples)))
    if any(held_out):
        validation = [(ValidationSet(location="", name="held_out"), cast(Any, ConcatDataset(held_out)))]
    return StereoData(training, validation, fingerprint([len(pairs.rows) for pairs in training], sorted(digests)))
