"""Scores and pictures of the model on held-out pairs, matched as `apdepth stereo` matches them."""

from collections.abc import Mapping, Sequence

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object
from PIL import Image

from apdepth.errors import InputError
from apdepth.evaluation.stereo_scores import score_stereo
from apdepth.stereo import StereoModel
from apdepth.stereo.matching import match_stereo
from apdepth.stereo.result_files import disparity_picture
from apdepth.training.stereo.datasets import Row, labels_of

Scores = dict[str, dict[str, float]]
_PICTURES_PER_SET = 2


def _assess(model: StereoModel, row: Row, draw: bool) -> tuple[dict[str, float] | None, Image.Image | None]:
    disparity = match_stereo(model, row["left"], row["right"], occlusion=False, check=False).disparity
    picture = Image.fromarray(np.vstack([row["left"], np.array(disparity_picture(disparity))])) if draw else None
    return score_stereo(disparity, labels_of(row)), picture


def validate(
    model: StereoModel, sets: Mapping[str, Sequence[Row]], accelerator: Accelerator
) -> tuple[Scores, dict[str, Image.Image]]:
    """Processes share the work."""
    scores: Scores = {}
    pictures: dict[str, Image.Image] = {}
    model.eval()
    for name, rows in sets.items():
        share = range(accelerator.process_index, len(rows), accelerator.num_processes)
        results = gather_object([(index, *_assess(model, rows[index], index < _PICTURES_PER_SET)) for index in share])
        if not (scored := [errors for _, errors, _ in results if errors]):
            raise InputError(f"No pair of the validation set {name} has disparity that can be scored.")
        means = {metric: float(np.mean([errors[metric] for errors in scored])) for metric in ("d1_all", "epe")}
        scores[name] = means | {"pairs": len(scored)}
        pictures |= {f"{name}-{index}": picture for index, _, picture in results if picture}
    model.train()
    return scores, pictures
