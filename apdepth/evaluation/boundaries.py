"""The scale-invariant boundary F1 of Depth Pro (Bochkovskii et al., 2024), for ground truth with holes.

A pair of neighbors has a level: how many of the thresholds its ratio of depths exceeds, with the sign of its
direction. One joint histogram of predicted and true levels then gives the counts for every threshold and direction.
"""

import numpy as np

from apdepth.geometry.blocks import blocks

_COUNT = 10
THRESHOLDS, _SPACING = np.linspace(1.05, 1.25, _COUNT, retstep=True)
_LEVELS = 2 * _COUNT + 1
# Stored depth is quantized, so ratios such as 5/4 meet a threshold exactly. Rounding must not make them exceed it.
_LOWEST = float(THRESHOLDS[0]) + 1e-6


def _level_histogram(depth: np.ndarray, reference: np.ndarray, pairs: np.ndarray, step: int) -> np.ndarray:
    """Counts by predicted and true level, over those `pairs` (i, i + step) that are an edge in either flat map."""
    histogram = np.zeros(_LEVELS**2)
    for block in blocks(len(pairs)):
        ratios = np.empty((2, len(pairs[block])), dtype=np.float32)
        for ratio, values in zip(ratios, (depth, reference), strict=True):
            np.divide(values[:-step][block], values[step:][block], out=ratio)
        is_edge = (ratios > _LOWEST) | (ratios < 1 / _LOWEST)
        counted = (is_edge[0] | is_edge[1]) & pairs[block]
        if np.count_nonzero(counted) < counted.size // 2:  # As on any real scene. In noise, picking costs too much.
            ratios, counted = ratios.compress(counted, axis=1), counted[counted]
        sizes = np.maximum(ratios, 1 / ratios)
        sizes -= _LOWEST
        sizes *= float(1 / _SPACING)
        levels = np.ceil(sizes, out=sizes).clip(0, _COUNT, out=sizes).astype(np.int16)
        levels *= (ratios > 1).astype(np.int16) * 2 - 1
        cells = (levels[0] * _LEVELS + levels[1]) * counted + _LEVELS**2 // 2
        histogram += np.bincount(cells, minlength=_LEVELS**2)
    return histogram.reshape(_LEVELS, _LEVELS)


def boundary_f1(depth: np.ndarray, reference: np.ndarray, valid: np.ndarray) -> float:
    """Agreement of the depth edges of two HxW maps, which are positive where `valid`.

    Neighbors form an edge where one is more than a threshold times as far as the other. Precision and recall are
    averaged over the four directions, and F1 over `THRESHOLDS`, weighted by the threshold. Only pairs of valid pixels
    count, so the rim of a hole is no edge.
    """
    width = valid.shape[1]
    depth, reference, valid = depth.ravel(), reference.ravel(), valid.ravel()
    across, down = valid[:-1] & valid[1:], valid[:-width] & valid[width:]
    across[width - 1 :: width] = False  # The end of one row does not touch the start of the next.
    with np.errstate(all="ignore"):
        histograms = [_level_histogram(depth, reference, pairs, step) for pairs, step in ((across, 1), (down, width))]

    # at_least[k, i, j] counts the pairs whose levels, in direction k, are among the i + 1 and j + 1 strongest.
    at_least = np.array([*histograms, *np.flip(histograms, axis=(1, 2))]).cumsum(axis=1).cumsum(axis=2)
    by_threshold = np.arange(_COUNT)[::-1]
    shared = at_least[:, by_threshold, by_threshold]
    precision = (shared / at_least[:, by_threshold, -1].clip(min=1)).mean(axis=0)
    recall = (shared / at_least[:, -1, by_threshold].clip(min=1)).mean(axis=0)
    f1 = 2 * precision * recall / np.maximum(precision + recall, np.finfo(float).tiny)
    return float(np.average(f1, weights=THRESHOLDS))
