"""Scores and pictures of the model on held-out data."""

from collections.abc import Sequence

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object
from PIL import Image

from apdepth.errors import InputError
from apdepth.evaluation import DEPTH_METRICS, DepthProtocol, align_depth, protocol_for, score_depth
from apdepth.mono.image_processor import ApDepthImageProcessor
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.training.mono.datasets import evenly_spaced
from apdepth.training.mono.recipe import ValidationSet
from apdepth.training.mono.views import Row

Scores = dict[str, dict[str, float]]
_PICTURES_PER_SET, _PICTURE_WIDTH = 4, 1920


def validate(
    pipeline: ApDepthPipeline, sets: Sequence[tuple[ValidationSet, Sequence[Row]]], accelerator: Accelerator
) -> tuple[Scores, dict[str, Image.Image]]:
    """Each set's mean scores, and some of its images beside their prediction and truth. Processes share the work."""
    scores: Scores = {}
    pictures: dict[str, Image.Image] = {}
    for dataset, rows in sets:
        indices = evenly_spaced(len(rows), dataset.max_samples)
        shown = {indices[position] for position in evenly_spaced(len(indices), _PICTURES_PER_SET)}
        own = [
            (index, *_assess(pipeline, rows[index], index in shown))
            for index in indices[accelerator.process_index :: accelerator.num_processes]
        ]
        results = sorted(gather_object(own), key=lambda result: result[0])
        scored = [errors for _, errors, _ in results if errors]
        if not scored:
            raise InputError(f"No image of the validation set {dataset.name} has depth that can be scored.")
        means = {metric: float(np.mean([errors[metric] for errors in scored])) for metric in DEPTH_METRICS}
        scores[dataset.name] = means | {"images": len(scored), "skipped": len(results) - len(scored)}
        pictures |= {f"{dataset.name}-{index}": picture for index, _, picture in results if picture}
    return scores, pictures


def _assess(pipeline: ApDepthPipeline, row: Row, draw: bool) -> tuple[dict[str, float] | None, Image.Image | None]:
    protocol = protocol_for(row["source"])
    prediction = pipeline(row["image"], processing_resolution=protocol.processing_resolution).prediction[0, ..., 0]
    errors = score_depth(prediction, row["depth"], row["valid"], protocol)
    return errors, _picture(row, prediction, protocol) if draw else None


def _picture(row: Row, prediction: np.ndarray, protocol: DepthProtocol) -> Image.Image | None:
    """The image, the prediction in meters and the truth, on one color scale. Black is where nothing is scored."""
    if (aligned := align_depth(prediction, row["depth"], row["valid"], protocol)) is None:
        return None
    near, far = np.quantile(aligned.reference[aligned.scored], [0.01, 0.99])
    maps = [aligned.depth, np.where(aligned.scored, aligned.reference, 0)]
    predicted, truth = map(np.array, ApDepthImageProcessor.visualize_depth(maps, near, far + 1e-3))
    picture = Image.fromarray(np.hstack([row["image"], predicted, truth * aligned.scored[..., None]]))
    picture.thumbnail((_PICTURE_WIDTH, _PICTURE_WIDTH))
    return picture
