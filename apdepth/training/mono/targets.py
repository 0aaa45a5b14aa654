"""From meters to the target in [-1, 1]."""

import numpy as np
from torch import Tensor

from apdepth.geometry.alignment import fit_line

MIN_VALID_PIXELS = 10
DepthRange = tuple[float, float]
"""The depths that become -1 and +1."""


def quantile_range(depth: np.ndarray, valid: np.ndarray, quantile: float) -> DepthRange | None:
    """`None` if the valid depth is too scarce or too flat to be a target."""
    known = depth[valid]
    if known.size < MIN_VALID_PIXELS:
        return None
    near, far = np.quantile(known, [quantile, 1 - quantile]).tolist()
    return (near, far) if far - near > 1e-6 * far else None


def range_fitted_to_prior(depth: Tensor, valid: Tensor, prior_map: Tensor) -> DepthRange | None:
    """The range that brings depth closest to the prior's map, or `None` if that would swap near and far."""
    if valid.sum() < MIN_VALID_PIXELS:
        return None
    scale, shift = fit_line(depth[valid].cpu().numpy(), prior_map[valid].cpu().numpy())
    return ((-1 - shift) / scale, (1 - shift) / scale) if scale > 0 else None


def normalize_depth(depth: Tensor, far: Tensor, depth_range: DepthRange) -> Tensor:
    """Map the range linearly to [-1, 1] and clip. Pixels that are known to be far become +1."""
    nearest, farthest = depth_range
    return (2 * (depth - nearest) / (farthest - nearest) - 1).clamp(-1, 1).masked_fill(far, 1)
