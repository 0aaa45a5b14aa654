"""The matrices of Winograd's convolution F(m, 3), after Lavin and Gray (CVPR 2016)."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

_POINTS = (1, -1, 0, 2, -2, 0.5, -0.5)


@dataclass(frozen=True)
class Transforms:
    """Along one axis, a tile of results is `outputs @ ((inputs @ pixels) * (taps @ kernel))`.

    The first column of `outputs` is all ones, so a bias can be added to the first product alone.
    """

    inputs: Tensor
    weights: Tensor
    """`taps` for both axes at once, from a flat 3x3 kernel. Its rows count the vertical points fastest."""
    outputs: Tensor


@cache
def transforms(tile: int, doubled: bool) -> Transforms:
    """For tiles of 2, 4 or 6 results. With `doubled`, the pixels are given before a nearest enlargement by 2."""
    points = np.array(_POINTS[: tile + 1], np.float64)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = np.array([*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]])
    divisors = np.array([np.prod(point - roots) for point, roots in zip(points, others, strict=True)])
    # The last row of each is for the point at infinity.
    taps = np.vstack([np.vander(points, 3, increasing=True) / divisors[:, None], np.eye(3)[-1]])
    outputs = np.vstack([np.vander(points, tile, increasing=True), np.eye(tile)[-1]]).T
    if doubled:  # Pairs of equal pixels cancel at the point -1, which saves its products.
        inputs = inputs @ np.eye(tile // 2 + 2)[(np.arange(tile + 2) + 1) // 2]
        kept = inputs.any(1)
        inputs, taps, outputs = inputs[kept], taps[kept], outputs[:, kept]
    weights = np.einsum("ay,bx->bayx", taps, taps).reshape(-1, 9)
    return Transforms(
        *(torch.from_numpy(matrix.astype(np.float32, order="C")) for matrix in (inputs, weights, outputs))
    )
