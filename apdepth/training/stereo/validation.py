"""The scores and the picture of one held-out pair, matched as `apdepth stereo` matches it."""

import numpy as np
from PIL import Image

from apdepth.evaluation.stereo_scores import score_stereo
from apdepth.stereo import StereoModel
from apdepth.stereo.matching import match_stereo
from apdepth.stereo.result_files import disparity_picture
from apdepth.training.stereo.datasets import labels_of
from apdepth.training.validation import Assessment, Row


def assess(model: StereoModel, row: Row, draw: bool) -> Assessment:
    disparity = match_stereo(model.eval(), row["left"], row["right"], occlusion=False, check=False).disparity
    model.train()
    scores = score_stereo(disparity, labels_of(row))
    picture = Image.fromarray(np.vstack([row["left"], np.array(disparity_picture(disparity))])) if draw else None
    return scores and {name: scores[name] for name in ("d1_all", "epe")}, picture
