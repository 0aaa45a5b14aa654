"""The scale-invariant boundary F1 of Depth Pro (Bochkovskii et al., 2024), for ground truth with holes."""

import numpy as np

THRESHOLDS = np.linspace(1.05, 1.25, 10)


def _count_above(ratios: np.ndarray) -> list[int]:
    return [int(np.count_nonzero(ratios > threshold)) for threshold in THRESHOLDS.tolist()]


def boundary_f1(depth: np.ndarray, reference: np.ndarray, valid: np.ndarray) -> float:
    """Agreement of the depth edges of two positive HxW maps.

    Neighbours form an edge where one is more than a threshold times as far as the other. Precision and recall are
    averaged over the four directions, and F1 over `THRESHOLDS`, weighted by the threshold. Only pairs of valid pixels
    count, so the rim of a hole is no edge.
    """
    precision, recall = np.zeros((2, len(THRESHOLDS)))
    for first, second in ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1], np.s_[1:])):
        pairs = valid[first] & valid[second]
        with np.errstate(all="ignore"):
            predicted, true = (depth[first] / depth[second])[pairs], (reference[first] / reference[second])[pairs]
        for predicted_ratio, true_ratio in ((predicted, true), (1 / predicted, 1 / true)):
            shared = np.array(_count_above(np.minimum(predicted_ratio, true_ratio)))
            precision += shared / np.maximum(_count_above(predicted_ratio), 1) / 4
            recall += shared / np.maximum(_count_above(true_ratio), 1) / 4
    f1 = 2 * precision * recall / np.maximum(precision + recall, np.finfo(float).tiny)
    return float(np.average(f1, weights=THRESHOLDS))
