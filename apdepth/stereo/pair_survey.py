"""What a pair says about its rig before any model runs: whether it is usable, and how far disparity reaches."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from apdepth.errors import InputError
from apdepth.stereo.configuration_stereo import StereoConfig
from apdepth.stereo.sparse_matches import match_corners

_SURVEY_PIXELS = 750_000
_FEWEST_MATCHES = 6
_TOLERANCE = 1
"""Pixels of the surveyed image by which a match may leave its row, or fall below zero disparity."""
_OFF_ROW_SHARE, _NEGATIVE_SHARE, _SWAPPED_SHARE = 0.35, 0.15, 0.05
_HEADROOM = 1.15
"""The nearest surface may be nearer than the nearest matched corner."""
MAX_WORKING_PIXELS, MAX_WORKING_WIDTH = 2_100_000, 2048


@dataclass(frozen=True)
class PairSurvey:
    problem: str | None
    """Why no disparity can be trusted, if that is so."""
    max_disparity: float
    """In pixels of the pair."""


def _problem(rises: torch.Tensor, disparities: torch.Tensor, scale: float) -> str | None:
    if len(rises) < _FEWEST_MATCHES:
        return "the views have too little in common: they show different scenes, or are too small, dark or plain"
    off_row = rises.abs() > _TOLERANCE
    if off_row.float().mean() > _OFF_ROW_SHARE:
        gap = rises[off_row].abs().median() / scale
        return (
            f"the pair is not rectified: {off_row.float().mean():.0%} of the matched points lie on different rows, "
            f"about {gap:.0f} px apart. Rectify it first, for example with OpenCV's stereoRectify"
        )
    negative, positive = ((sign * disparities[~off_row] > _TOLERANCE).float().mean() for sign in (-1, 1))
    if negative > _NEGATIVE_SHARE and positive <= _SWAPPED_SHARE:
        return "the views are swapped: things lie further right in the right image. Give the left camera's first"
    if negative > _NEGATIVE_SHARE:
        return (
            f"{negative:.0%} of the matched points have negative disparity: the views are swapped, or the cameras "
            "converge and the pair is not rectified with zero disparity at infinity"
        )
    return None


def survey_pair(left: Image.Image, right: Image.Image) -> PairSurvey:
    """Look at two views of the same size."""
    scale = min(1.0, math.sqrt(_SURVEY_PIXELS / (left.width * left.height)))
    size = max(1, round(left.width * scale)), max(1, round(left.height * scale))
    grays = (np.array(view.convert("L").resize(size, Image.Resampling.BILINEAR)) for view in (left, right))
    rises, disparities = match_corners(*(torch.from_numpy(gray) / 255 for gray in grays)).unbind(1)
    # The very largest may be a false match on a repeating pattern.
    largest = disparities[rises.abs() <= _TOLERANCE].sort().values[-2:-1].sum().clamp(min=0).item()
    return PairSurvey(_problem(rises, disparities, scale), _HEADROOM * largest / scale)


def working_scale(config: StereoConfig, size: tuple[int, int], max_disparity: float) -> float:
    """By how much to shrink a pair of (width, height), for bounded memory and disparity within the model's range."""
    width, height = size
    scale = min(1.0, math.sqrt(MAX_WORKING_PIXELS / (width * height)), MAX_WORKING_WIDTH / width)
    if not config.max_disparity:
        return scale
    if not config.image_size:
        return min(scale, config.max_disparity / max(max_disparity, 1))
    if max_disparity / _HEADROOM > (reach := config.max_disparity * width / config.image_size[1]):
        raise InputError(f"the pair's disparity passes {reach:.0f} px, the most that this model can find")
    return scale
