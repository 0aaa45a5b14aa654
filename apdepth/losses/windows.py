"""Cuts maps into the windows that SDWT compares."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from apdepth.losses.sdwt_settings import SdwtSettings


def tile(maps: Tensor, settings: SdwtSettings) -> Tensor:
    """Bx1xHxW maps as one row per window, for all tilings. Border windows are filled with zeros."""
    size, (height, width) = settings.window_size, maps.shape[-2:]
    tilings = []
    for offset in settings.offsets:
        padded = pad(maps[:, 0], (offset, -(width + offset) % size, offset, -(height + offset) % size))
        tilings.append(padded.unflatten(2, (-1, size)).unflatten(1, (-1, size)).transpose(2, 3).reshape(-1, size**2))
    return torch.cat(tilings)


def window_origins(maps: Tensor, settings: SdwtSettings) -> Tensor:
    """For each row of `tile`, the flat index of its top left pixel, as if the maps went on past their borders."""
    size, (batch, _, height, width) = settings.window_size, maps.shape
    images = torch.arange(batch, device=maps.device)[:, None, None]
    origins = []
    for offset in settings.offsets:
        rows, columns = (torch.arange(-offset, side, size, device=maps.device) for side in (height, width))
        origins.append(((images * height + rows[:, None]) * width + columns).flatten())
    return torch.cat(origins)
