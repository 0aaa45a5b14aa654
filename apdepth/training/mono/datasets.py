"""Opens a recipe's data, and checks it before any model loads."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from apdepth.data import load_depth_dataset
from apdepth.errors import InputError, some_of
from apdepth.io.units import rank_correlation, typical_value
from apdepth.mono.fingerprints import fingerprint
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.training.mono.label_outlines import are_sharp, count_outlines
from apdepth.training.mono.recipe import DepthDatasetConfig, Recipe, TrainingSet, ValidationSet
from apdepth.training.mono.targets import MIN_VALID_PIXELS, quantile_range
from apdepth.training.mono.toy_scenes import TOY_LOCATION, toy_scenes
from apdepth.training.mono.views import make_view
from apdepth.training.sampler import evenly_spaced
from apdepth.training.validation import Row

_ORDER_SAMPLES, _ORDER_SIDE, _ROW_STRIDE, _INVERSE_CORRELATION = 5, 518, 4, -0.4


@dataclass(frozen=True)
class RecipeData:
    """
    Attributes:
        summary: What the check found, one line a set.
        fingerprint: Changes when rows are added or removed, or when a checked row changes.
        sharp_labels: Whether every training set has dense labels with sharp outlines.
    """

    training: list[Sequence[Row]]
    probabilities: list[float]
    validation: list[tuple[ValidationSet, Sequence[Row]]]
    summary: str
    fingerprint: str
    sharp_labels: bool


class _Findings(NamedTuple):
    summary: str
    digests: list[tuple[str, ...]]
    """Each checked row's id, with the digests of its image and its depth."""
    sharp_labels: bool


def open_data(recipe: Recipe) -> RecipeData:
    training = [(one, open_set(one)) for one in recipe.training_data]
    validation = [(one, open_set(one)) for one in recipe.validation_data]
    findings = [_check(one, rows, recipe) for one, rows in [*training, *validation]]
    trained_on = {image for found in findings[: len(training)] for _, image, _ in found.digests}
    if shared := [
        name for found in findings[len(training) :] for name, image, _ in found.digests if image in trained_on
    ]:
        raise InputError(f"Validation must be held out, but these images are also trained on: {some_of(shared)}.")
    return RecipeData(
        training=[rows for _, rows in training],
        probabilities=[one.probability or len(rows) for one, rows in training],
        validation=validation,
        summary="\n".join(found.summary for found in findings),
        fingerprint=fingerprint([len(rows) for _, rows in training], [found.digests for found in findings]),
        sharp_labels=all(found.sharp_labels for found in findings[: len(training)]),
    )


def open_set(dataset: DepthDatasetConfig) -> Sequence[Row]:
    if dataset.location == TOY_LOCATION:
        return toy_scenes(dataset.split)
    return load_depth_dataset(**dataset.model_dump(include=set(DepthDatasetConfig.model_fields)))


@torch.no_grad()
def require_depth_labels(pipeline: ApDepthPipeline, recipe: Recipe, data: RecipeData) -> None:
    """Refuse a set in which most of a few images have their labels in the opposite order to the prior's depth."""
    sign = 1 if pipeline.config.prior_output_scaling == "depth" else -1
    for dataset, rows in [*zip(recipe.training_data, data.training, strict=True), *data.validation]:
        correlations = []
        for index in evenly_spaced(len(rows), _ORDER_SAMPLES):
            row = rows[index]
            if view := make_view(row, TrainingSet(location=""), 0, False, min(_ORDER_SIDE, max(row["depth"].shape))):
                estimate = sign * pipeline.prior_map(view.image.to(pipeline.device) / 255 * 2 - 1).float().cpu()
                correlations.append(_agreement(view.depth[0, 0], estimate[0, 0], view.valid[0, 0]))
        if correlations and np.median(correlations) < _INVERSE_CORRELATION:
            raise InputError(
                f"The labels of {dataset.location} get smaller where the scene gets farther, so they seem to be "
                "inverse depth or disparity. Store depth: 1 / value, or focal length * baseline / disparity. If they "
                "are depth, and it is the model that has your scenes backwards, pass --check_label_order false."
            )


def _agreement(labels: Tensor, estimate: Tensor, valid: Tensor) -> float:
    """Rank correlation along rows. Down a column, a prior only assumes that what is lower is nearer."""
    rows = [row for row in range(0, len(valid), _ROW_STRIDE) if valid[row].sum() >= MIN_VALID_PIXELS]
    each = [rank_correlation(labels[row, valid[row]].numpy(), estimate[row, valid[row]].numpy()) for row in rows]
    if len(rows) < 2:  # Scattered points, of which no row has enough.
        return rank_correlation(labels[valid].numpy(), estimate[valid].numpy())
    return float(np.mean(each))


def _check(dataset: DepthDatasetConfig, rows: Sequence[Row], recipe: Recipe) -> _Findings:
    """Reading a row raises if a file is damaged, if sizes differ or if the units are implausible."""
    digests, outlines = {}, []

    def measure(index: int) -> tuple[float, ...]:
        row = rows[index]
        depth, valid = row["depth"], row["valid"]
        digests[index] = row["id"], *(fingerprint(torch.from_numpy(pixels)) for pixels in (row["image"], depth))
        outlines.append(count_outlines(depth, valid))
        usable = quantile_range(depth, valid, recipe.normalization_quantile) is not None
        return usable, valid.mean(), row["far"].mean(), typical_value(depth, valid) or np.nan, *depth.shape

    indices = evenly_spaced(len(rows), recipe.checked_samples)
    with ThreadPoolExecutor(max(recipe.dataloader_num_workers, 1)) as pool:
        measured = tqdm(pool.map(measure, indices), f"Checking {dataset.location}", len(indices), leave=False, delay=2)
        usable, valid, far, median, heights, widths = np.array(list(measured)).T
    if not usable.any():
        raise InputError(
            f"None of the {len(indices)} checked samples of {dataset.location} has usable depth: each has fewer than "
            f"{MIN_VALID_PIXELS} valid pixels, or the same depth throughout."
        )
    sizes = sorted({(int(width), int(height)) for width, height in zip(widths, heights, strict=True)})
    size = " to ".join(f"{width}x{height}" for width, height in sorted({sizes[0], sizes[-1]}))
    sharp = are_sharp(valid.mean() + far.mean(), outlines)
    summary = (
        f"{dataset.location}: {len(rows)} samples, {len(indices)} checked, {np.count_nonzero(usable == 0)} unusable; "
        f"{size}; {valid.mean():.1%} of pixels valid, {far.mean():.1%} far; median depth {np.nanmedian(median):.3g} m; "
        f"{'sharp' if sharp else 'sparse or blurred'} outlines"
    )
    return _Findings(summary, [digests[index] for index in indices], sharp)
