"""Sampling and comparing BxCxHxW maps. Pixel centers are at whole numbers, and a flow is (right, down) in pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

SEARCH_RADIUS = 4


def pixel_grid(like: Tensor) -> Tensor:
    """The (x, y) of every pixel of `like`, 1x2xHxW."""
    rows, columns = (torch.arange(side, device=like.device, dtype=torch.float32) for side in like.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))[None]


def width_and_height(like: Tensor) -> Tensor:
    """1x2x1x1: what turns a flow in fractions of the size into one in pixels."""
    # Filled on the device, since a copy from the host cannot be captured in a CUDA graph.
    sides = [like.new_full((1, 1, 1, 1), side, dtype=torch.float32) for side in (like.shape[-1], like.shape[-2])]
    return torch.cat(sides, 1)


def horizontal_flow(shift: Tensor) -> Tensor:
    """Bx1xHxW pixels to the right, as a flow."""
    return torch.cat([shift, torch.zeros_like(shift)], 1)


def warp(values: Tensor, flow: Tensor, padding: str = "border") -> Tensor:
    """Sample `values` bilinearly at p + flow(p), in float32: half precision cannot address a pixel of a wide image."""
    grid = 2 * (pixel_grid(flow) + flow.float()) / (width_and_height(flow) - 1).clamp(min=1) - 1
    return F.grid_sample(values.float(), grid.permute(0, 2, 3, 1), padding_mode=padding, align_corners=True)


def warp_features(features: Tensor, flow: Tensor) -> Tensor:
    """`warp`, with 0 wherever any part of the sample lies outside the frame."""
    inside = warp(torch.ones_like(features[:, :1]), flow.detach(), "zeros") >= 0.9999
    return (warp(features, flow, "zeros") * inside).to(features.dtype)


def correlation(first: Tensor, second: Tensor, vertical: bool) -> Tensor:
    """The channel mean of first(p) * second(p + offset): 9 offsets along the row, or 81 with x varying fastest."""
    height, width = first.shape[-2:]
    reach = SEARCH_RADIUS if vertical else 0
    first = first.contiguous()  # Products of maps in two layouts are slow.
    padded = F.pad(second.contiguous(), (SEARCH_RADIUS, SEARCH_RADIUS, reach, reach))
    offsets = [(y, x) for y in range(2 * reach + 1) for x in range(2 * SEARCH_RADIUS + 1)]
    return torch.stack([(first * padded[..., y : y + height, x : x + width]).mean(1) for y, x in offsets], 1)


def upsample(values: Tensor, factor: int, align_corners: bool = False) -> Tensor:
    return F.interpolate(values, scale_factor=factor, mode="bilinear", align_corners=align_corners)


def resize_view(view: Tensor, size: tuple[int, ...] | list[int]) -> Tensor:
    """The one way in which training and inference resize an image."""
    return F.interpolate(view, tuple(size), mode="bilinear", antialias=True)


def lrelu(values: Tensor) -> Tensor:
    """In place."""
    return F.leaky_relu_(values, 0.1)
