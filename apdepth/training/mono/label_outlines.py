"""Whether labels are fit to teach outlines. Those of most sensors are sparse, smeared or missing just there."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_SPAN, _STEP, _ABRUPT_SHARE = 7, 0.15, 0.8
_DENSE, _SHARP = 0.85, 0.9


def count_outlines(depth: np.ndarray, valid: np.ndarray) -> tuple[int, int]:
    """How many runs of 7 pixels cross a step of about 15%, and in how many it lies between two labeled neighbors.

    Only rows are searched, since the ground rises as steeply down a column.
    """
    if depth.shape[1] < _SPAN:
        return 0, 0
    runs = sliding_window_view(np.log(np.where(valid, depth, np.nan)), _SPAN, axis=1)
    steps = runs[np.abs(runs[..., -1] - runs[..., 0]) > _STEP]
    is_sharp = np.abs(np.diff(steps)).max(1) > _ABRUPT_SHARE * np.abs(steps[:, -1] - steps[:, 0])
    return len(steps), int(is_sharp.sum())


def are_sharp(labeled_share: float, counts: Sequence[tuple[int, int]]) -> bool:
    """Of a whole set, from the share of its pixels that are valid or far, and its images' `count_outlines`."""
    steps, sharp_steps = np.sum(counts, 0)
    return bool(labeled_share >= _DENSE and sharp_steps > _SHARP * steps)
