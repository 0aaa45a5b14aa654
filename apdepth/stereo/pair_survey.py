"""What a pair says about its rig before any model runs: whether it is usable, and how far disparity reaches."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from apdepth.errors import InputError
from apdepth.stereo.configuration_stereo import StereoConfig
from apdepth.stereo.sparse_matches import ROW_TOLERANCE, CornerMatches

NOT_RECTIFIED = "the pair is not rectified"
NOTHING_IN_COMMON = "the views have too little in common: they show different scenes, or are too small, dark or plain"
_SURVEY_PIXELS = 750_000
_FEWEST_MATCHES = 6
_OFF_ROW_SHARE, _NEGATIVE_SHARE, _SWAPPED_SHARE = 0.35, 0.15, 0.05
_MOSTLY_REPEATING = 100
"""Of about 280 corners. An unrectified pair has up to 75 that repeat and match on their row by chance."""
_EVIDENT_MATCHES = 20
_HEADROOM = 1.15
"""The nearest surface may be nearer than the nearest matched corner."""
MAX_WORKING_PIXELS, MAX_WORKING_WIDTH = 2_100_000, 2048


class NoMatchError(InputError):
    """A pair that says nothing of depth, nor of its rig. A stream goes on past it."""


@dataclass(frozen=True)
class PairSurvey:
    problem: str | None
    """Why no disparity can be trusted, if that is so."""
    max_disparity: float
    """In pixels of the pair."""


def _match(left: Image.Image, right: Image.Image) -> tuple[CornerMatches, float]:
    """The matches, and the scale of the images in which they were found."""
    scale = min(1.0, math.sqrt(_SURVEY_PIXELS / (left.width * left.height)))
    size = max(1, round(left.width * scale)), max(1, round(left.height * scale))
    grays = (np.array(view.convert("L").resize(size, Image.Resampling.BILINEAR)) for view in (left, right))
    return CornerMatches(*(torch.from_numpy(gray) / 255 for gray in grays)), scale


def _problem(offsets: torch.Tensor, scale: float, repeating: int = 0) -> str | None:
    """Corners of a pattern that repeats along the rows count for the pair, though less than clear matches do."""
    rises, disparities = offsets.unbind(1)
    votes = len(rises) + (repeating // 3 if repeating >= _MOSTLY_REPEATING else 0)
    if votes < _FEWEST_MATCHES:
        return NOTHING_IN_COMMON
    off_row = rises.abs() > ROW_TOLERANCE
    if (share := int(off_row.sum()) / votes) > _OFF_ROW_SHARE:
        gap = rises[off_row].abs().median() / scale
        return f"{NOT_RECTIFIED}: {share:.0%} of the matched points lie on different rows, about {gap:.0f} px apart"
    negative, positive = (int((sign * disparities[~off_row] > 1).sum()) / (votes - off_row.sum()) for sign in (-1, 1))
    if negative > _NEGATIVE_SHARE and positive <= _SWAPPED_SHARE:
        return "the views are swapped: things lie further right in the right image. Give the left camera's first"
    if negative > _NEGATIVE_SHARE:
        return (
            f"{NOT_RECTIFIED}, or its views are swapped: {negative:.0%} of the matched points have negative "
            "disparity, as they have where the cameras converge"
        )
    return None


def survey_pair(left: Image.Image, right: Image.Image) -> PairSurvey:
    """Look at two views of the same size."""
    matches, scale = _match(left, right)
    rises, disparities = matches.offsets.unbind(1)
    # The very largest may be a false match on a repeating pattern.
    largest = disparities[rises.abs() <= ROW_TOLERANCE].sort().values[-2:-1].sum().clamp(min=0).item()
    if problem := _problem(matches.offsets, scale):
        offsets, repeating = matches.without_repeats()
        problem = _problem(offsets, scale, repeating)
    return PairSurvey(problem, _HEADROOM * largest / scale)


def row_error(left: Image.Image, right: Image.Image) -> float | None:
    """The median distance between the rows of matched corners, in pixels. `None` if too few match."""
    matches, scale = _match(left, right)
    offsets, _ = matches.without_repeats()
    return offsets[:, 0].abs().median().item() / scale if len(offsets) >= _FEWEST_MATCHES else None


def show_one_scene(left: Image.Image, right: Image.Image) -> bool:
    """Whether two images are evidently the views of a rig, raw or rectified."""
    matches, scale = _match(left, right)
    if len(matches.offsets) < _EVIDENT_MATCHES:
        return False
    rises, disparities = (matches.without_repeats()[0].abs() / scale).unbind(1)
    return int(((rises < left.height / 10) & (disparities < left.width / 2)).sum()) >= _EVIDENT_MATCHES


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
