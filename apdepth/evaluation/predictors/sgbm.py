"""OpenCV's semi-global matching (Hirschmüller, TPAMI 2008), the stereo baseline that needs no training."""

import math
from typing import Any

import cv2
import numpy as np

from apdepth.evaluation.predictors import Predictor
from apdepth.geometry.disparity import fill_from_background

_SETTINGS = {"blockSize": 5, "P1": 600, "P2": 2400, "preFilterCap": 63}
_SETTINGS |= {"uniquenessRatio": 10, "speckleWindowSize": 100, "speckleRange": 2, "disp12MaxDiff": 1}
_RANGE_PER_WIDTH, _SMALLEST_RANGE, _RANGE_STEP = 0.15, 128, 16


def sgbm_disparity(left: np.ndarray, right: np.ndarray, max_disparity: int | None = None) -> np.ndarray:
    """Dense disparity in pixels. By default it searches 15% of the width, and at least 128 px."""
    search = max_disparity or max(_SMALLEST_RANGE, _RANGE_PER_WIDTH * left.shape[1])
    count = _RANGE_STEP * math.ceil(search / _RANGE_STEP)
    matcher = cv2.StereoSGBM.create(numDisparities=count, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY, **_SETTINGS)
    # The matcher gives nothing for the first `count` columns, so those are made padding.
    left, right = (np.pad(view, ((0, 0), (count, 0), (0, 0)), mode="edge") for view in (left, right))
    disparity = matcher.compute(left, right)[:, count:].astype(np.float32) / cv2.STEREO_MATCHER_DISP_SCALE
    return fill_from_background(disparity, disparity > 0)


def sgbm_predictor(max_disparity: int | None = None) -> Predictor:
    def predict(row: dict[str, Any], resolution: int | None) -> np.ndarray:
        return sgbm_disparity(row["left"], row["right"], max_disparity)

    identity = {"opencv": cv2.__version__, **_SETTINGS, "max_disparity": max_disparity}
    return Predictor(identity, predict)
