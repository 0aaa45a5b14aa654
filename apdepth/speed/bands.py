"""Convolution in bands of rows, so that its input never exists whole and its scratch memory is reused."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn.functional import conv2d, pad

from apdepth.speed.kernels import winograd

Rows = Callable[[int, slice], torch.Tensor]
"""Gives some rows of one image of a batch, as CxRxW."""

_TILE = 6
_BAND_PIXELS = 20_000  # Each band transforms the weights again, which a smaller one would not repay.


def _new_maps(*shape: int) -> torch.Tensor:
    # NumPy asks the system for huge pages, which are several times cheaper to touch for the first time.
    return torch.from_numpy(np.empty(shape, np.float32))


def convolve_rows(
    layer: torch.nn.Conv2d,
    rows_of: Rows,
    shape: tuple[int, int, int],
    add: Rows | None = None,
    direct: bool = False,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """Apply a padded 3x3 `layer` to an input of (batch, height, width), and add `add` to the result.

    The kernel is Winograd's unless `direct`. `out` may be the source of `rows_of`, if that gives copies.
    """
    kernel = partial(conv2d, padding=(0, 1)) if direct else winograd
    count, height, width = shape
    step = max(_BAND_PIXELS // (width * _TILE), 1) * _TILE
    output = _new_maps(count, layer.out_channels, height, width) if out is None else out

    def read(index: int, top: int) -> torch.Tensor:
        band = rows_of(index, slice(max(top - 1, 0), min(top + step + 1, height)))
        return pad(band, (0, 0, int(top == 0), int(top + step >= height))) if top == 0 or top + step >= height else band

    for index in range(count):
        band = read(index, 0)
        for top in range(0, height, step):
            result, rows = kernel(band[None], layer.weight, layer.bias)[0], slice(top, top + step)
            if top + step < height:  # The next band overlaps this one, which `out` may be about to overwrite.
                band = read(index, top + step)
            if add is None:
                output[index, :, rows] = result
            else:
                torch.add(result, add(index, rows), out=output[index, :, rows])
    return output


def convolve_dilated(layer: torch.nn.Conv2d, maps: torch.Tensor) -> torch.Tensor:
    """A dilated layer acts on d x d interleaved images. Side by side, with zeros between, they are one image."""
    gap, (count, _, height, width) = layer.dilation[0], maps.shape
    rows, columns = ((side + gap - 1) // gap + 1 for side in (height, width))
    padded = pad(maps, (0, columns * gap - width, 0, rows * gap - height))
    mosaic = padded.reshape(count, -1, rows, gap, columns, gap).permute(0, 1, 3, 2, 5, 4).flatten(4).flatten(2, 3)
    result = convolve_rows(layer, plain_rows(mosaic), (count, rows * gap, columns * gap))
    result = result.view(count, -1, gap, rows, gap, columns).permute(0, 1, 3, 2, 5, 4).flatten(4).flatten(2, 3)
    return result[..., :height, :width]


def halve(layer: torch.nn.Conv2d, maps: torch.Tensor) -> torch.Tensor:
    """Apply an unpadded 3x3 `layer` of stride 2 to `maps` with zeros added below and to the right."""
    count, _, height, width = maps.shape
    output = _new_maps(count, layer.out_channels, height // 2, width // 2)
    step = _BAND_PIXELS // (2 * width) + 1
    for index in range(count):
        for top in range(0, height // 2, step):
            band = maps[index : index + 1, :, 2 * top : 2 * (top + step) + 1]
            output[index, :, top : top + step] = layer(pad(band, (0, 1, 0, 1 - band.shape[2] % 2)))[0]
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
