"""Cuts maps into the windows that SDWT compares."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from apdepth.losses.sdwt_settings import SdwtSettings

# Both count pixel pairs. A CPU wants chunks that fit its cache and little padding; a GPU wants few, large launches.
_CHUNK = {"cpu": 2**17, "gpu": 2**24}
_PADDING_WORTH_A_CHUNK = {"cpu": 2**13, "gpu": 2**23}


def tile(maps: Tensor, settings: SdwtSettings) -> Tensor:
    """Bx1xHxW maps as one row per window, for all tilings. Border windows are filled with zeros."""
    size, (height, width) = settings.window_size, maps.shape[-2:]
    tilings = []
    for offset in settings.offsets:
        padded = pad(maps[:, 0], (offset, -(width + offset) % size, offset, -(height + offset) % size))
        tilings.append(padded.unflatten(2, (-1, size)).unflatten(1, (-1, size)).transpose(2, 3).reshape(-1, size**2))
    return torch.cat(tilings)


def _origins(maps: Tensor, settings: SdwtSettings) -> Tensor:
    """For each row of `tile`, the flat index of its top left pixel, as if the maps went on past their borders."""
    size, (batch, _, height, width) = settings.window_size, maps.shape
    images = torch.arange(batch, device=maps.device)[:, None, None]
    origins = []
    for offset in settings.offsets:
        rows, columns = (torch.arange(-offset, side, size, device=maps.device) for side in (height, width))
        origins.append(((images * height + rows[:, None]) * width + columns).flatten())
    return torch.cat(origins)


def window_chunks(mask: Tensor, settings: SdwtSettings, dtype: torch.dtype) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Windows of like size: the flat indices of their valid pixels (NxW), the masses, and the distances between them.

    A window with fewer than N pixels repeats its last one, with no mass. The device is waited for only before the loop.
    """
    side, device = settings.window_size, mask.device
    kind = "cpu" if device.type == "cpu" else "gpu"
    valid = tile(mask, settings)
    counts = valid.sum(1, dtype=torch.int32)
    starts = counts.cumsum(0) - counts
    valid_slots = valid.flatten().nonzero()[:, 0].remainder_(side**2)
    origins = _origins(mask, settings)
    histogram = counts.bincount().tolist()
    fullest_first = counts.neg().argsort(stable=True)

    every_slot = torch.arange(side**2, device=device)
    rows, columns = every_slot // side, every_slot % side
    offsets = rows * mask.shape[-1] + columns
    distances = ((rows[:, None] - rows).abs() + (columns[:, None] - columns).abs()).to(dtype)

    done = 0
    for size, length in _groups(histogram, _PADDING_WORTH_A_CHUNK[kind]):
        ranks = every_slot[:size, None]
        for windows in fullest_first[done : done + length].tensor_split(-(-length * size**2 // _CHUNK[kind])):
            count = counts[windows]
            slots = valid_slots.take(starts[windows] + ranks.minimum(count - 1))
            done += len(windows)
            if size == side**2 and done <= histogram[size]:
                distance = distances[:, :, None]
            else:
                row, column = rows.to(dtype).take(slots), columns.to(dtype).take(slots)
                distance = (row[:, None] - row).abs_().add_((column[:, None] - column).abs_())
            yield origins[windows] + offsets.take(slots), (ranks < count).to(dtype), distance


def _groups(histogram: list[int], affordable_padding: int) -> list[list[int]]:
    """[pixels per window, windows], fullest first. Windows join a fuller group where padding them is cheaper."""
    groups: list[list[int]] = []
    for size in range(len(histogram) - 1, 0, -1):
        if groups and histogram[size] * (groups[-1][0] ** 2 - size**2) <= affordable_padding:
            groups[-1][1] += histogram[size]
        else:
            groups.append([size, histogram[size]])
    return groups
