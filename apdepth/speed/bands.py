"""Winograd convolution in bands of rows, so that its input never exists whole and its scratch memory is reused."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn.functional import pad

from apdepth.speed.kernels import winograd

Rows = Callable[[int, slice], torch.Tensor]
"""Gives some rows of one image of a batch, as CxRxW."""

_TILE = 6
_BAND_VALUES = 4_000_000  # Small enough for the allocator to reuse; each band transforms the weights again.


def convolve_rows(
    layer: torch.nn.Conv2d, rows_of: Rows, shape: tuple[int, int, int], add: Rows | None = None
) -> torch.Tensor:
    """Apply a padded 3x3 `layer` to an input of (batch, height, width), and add `add` to the result."""
    count, height, width = shape
    step = max(_BAND_VALUES // (layer.in_channels * width * _TILE), 1) * _TILE
    # NumPy asks the system for huge pages, which are several times cheaper to touch for the first time.
    output = torch.from_numpy(np.empty((count, layer.out_channels, height, width), np.float32))
    for index in range(count):
        for top in range(0, height, step):
            bottom = min(top + step, height)
            band = rows_of(index, slice(max(top - 1, 0), min(bottom + 1, height)))
            if top == 0 or bottom == height:
                band = pad(band, (0, 0, int(top == 0), int(bottom == height)))
            result = winograd(band[None], layer.weight, layer.bias)[0]
            if add is None:
                output[index, :, top:bottom] = result
            else:
                torch.add(result, add(index, slice(top, bottom)), out=output[index, :, top:bottom])
    return output


def plain_rows(maps: torch.Tensor) -> Rows:
    return lambda index, rows: maps[index, :, rows]


def doubled_rows(maps: torch.Tensor) -> Rows:
    """The rows of `maps` after nearest-neighbour enlargement by 2."""

    def rows_of(index: int, rows: slice) -> torch.Tensor:
        source = maps[index : index + 1, :, rows.start // 2 : (rows.stop + 1) // 2]
        doubled = torch.nn.functional.interpolate(source, scale_factor=2)[0]
        return doubled[:, rows.start % 2 :][:, : rows.stop - rows.start]

    return rows_of


def activated_rows(maps: torch.Tensor, norm: torch.nn.GroupNorm) -> Rows:
    """The rows of `silu(norm(maps))`."""
    groups = maps.reshape(len(maps) * norm.num_groups, -1)
    mean = groups.mean(1)
    variance = torch.stack([(group - centre).square_().mean() for group, centre in zip(groups, mean, strict=True)])
    mean, variance = (
        values.view(len(maps), -1).repeat_interleave(norm.num_channels // norm.num_groups, 1)
        for values in (mean, variance)
    )
    scale = norm.weight * (variance + norm.eps).rsqrt()
    shift = norm.bias - mean * scale

    def rows_of(index: int, rows: slice) -> torch.Tensor:
        band = (maps[index, :, rows] * scale[index, :, None, None]).add_(shift[index, :, None, None])
        return torch.nn.functional.silu(band, inplace=True)

    return rows_of
