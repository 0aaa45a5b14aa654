"""The errors of one depth map."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from apdepth.evaluation.boundaries import boundary_f1
from apdepth.evaluation.protocols import DepthProtocol
from apdepth.geometry.alignment import apply_alignment, fit_alignment
from apdepth.geometry.blocks import blocks
from apdepth.io.arrays import as_array, as_map, as_mask, require_finite

DEPTH_METRICS = (
    *("abs_rel", "sq_rel", "rmse", "rmse_log", "log10"),
    *("delta1", "delta2", "delta3", "i_rmse", "silog", "boundary_f1"),
)
DEFAULT_PROTOCOL = DepthProtocol()
_NEAREST_DEPTH = 1e-6


@dataclass(frozen=True)
class AlignedDepth:
    """A prediction in meters beside its ground truth, both HxW, and the pixels that count."""

    depth: np.ndarray
    reference: np.ndarray
    scored: np.ndarray
    scale: float
    shift: float

    def scores(self) -> dict[str, float]:
        errors = depth_errors(self.depth[self.scored], self.reference[self.scored])
        return errors | {"boundary_f1": boundary_f1(self.depth, self.reference, self.scored)}


def _error_sums(depth: np.ndarray, truth: np.ndarray) -> list[float]:
    error = depth - truth
    relative = error / truth
    ratio = depth / truth
    log_ratio = np.log(ratio)
    worse_ratio = np.maximum(ratio, 1 / ratio)
    exact_log = log_ratio.astype(np.float64)  # silog is a small difference of two large sums.
    terms = (np.abs(relative), error * relative, error * error, np.abs(log_ratio), np.square(relative / depth))
    return [
        *(term.sum() for term in (*terms, exact_log, exact_log * exact_log)),
        *(int(np.count_nonzero(worse_ratio < 1.25**power)) for power in (1, 2, 3)),
    ]


def depth_errors(depth: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """The pixel-wise metrics, from flat, positive predicted and true depths of the same pixels."""
    sums = np.sum([_error_sums(depth[block], truth[block]) for block in blocks(len(truth))], axis=0)
    abs_rel, sq_rel, squared, abs_log, squared_inverse, log, squared_log, *deltas = (sums / len(truth)).tolist()
    return {
        "abs_rel": abs_rel,
        "sq_rel": sq_rel,
        "rmse": math.sqrt(squared),
        "rmse_log": math.sqrt(squared_log),
        "log10": abs_log / math.log(10),
        **dict(zip(("delta1", "delta2", "delta3"), deltas, strict=True)),
        "i_rmse": math.sqrt(squared_inverse),
        "silog": 100 * math.sqrt(max(squared_log - log**2, 0)),
    }


def align_depth(
    prediction: Any, reference: Any, mask: Any = None, protocol: DepthProtocol = DEFAULT_PROTOCOL
) -> AlignedDepth | None:
    """Fit and clip one prediction as `protocol` says. The result is `None` if no pixel counts."""
    stored = as_array(reference)
    reference = as_map(np.where(stored == 65535, 0, stored) if stored.dtype == np.uint16 else stored)
    prediction = as_map(prediction, like=reference)
    scored = protocol.scored_pixels(reference, as_mask(mask, like=reference))
    if not scored.any():
        return None
    if not np.isfinite(prediction).all():
        require_finite(prediction[scored])
        prediction = np.nan_to_num(prediction, posinf=0, neginf=0)
    fitted = protocol.fitted_pixels(scored)
    scale, shift = fit_alignment(prediction[fitted], reference[fitted], protocol.alignment)
    depth = apply_alignment(prediction, scale, shift, protocol.alignment)
    depth.clip(max(protocol.min_depth, _NEAREST_DEPTH), protocol.max_depth, out=depth)
    return AlignedDepth(depth, reference, scored, scale, shift)


def score_depth(
    prediction: Any, reference: Any, mask: Any = None, protocol: DepthProtocol = DEFAULT_PROTOCOL
) -> dict[str, float] | None:
    """Every one of `DEPTH_METRICS` for one image, or `None` if it has no valid pixel.

    Args:
        prediction: An HxW array or tensor; axes of length 1 around those two are dropped.
        reference: True depth in meters. 0, negative values, NaN, infinity and a uint16 of 65535 are missing.
        mask: False where a pixel must not count.
        protocol: By default a least-squares fit in depth, over all ground truth. `protocol_for(row["source"])` gives
            the figures of `apdepth evaluate`, which also limits the range.
    """
    aligned = align_depth(prediction, reference, mask, protocol)
    return None if aligned is None else aligned.scores()
