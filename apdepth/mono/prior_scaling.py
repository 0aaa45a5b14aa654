"""How an image enters a Depth Anything V2 prior, and how its disparity leaves it."""

import math
from functools import partial
from typing import Any

import torch
from torch.nn.functional import interpolate

from apdepth.mono.image_processor import Size, resize

PRIOR_SIZES = {384: "small", 768: "base", 1024: "large", 1536: "giant"}
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SKY_RATIO = 25
"""Anything this many times farther than the nearest surface counts as sky."""
_ASSUMED_RATIO = 4
"""Farthest over nearest depth, for a prior whose disparity has an unknown shift."""


def size_name(prior_config: Any) -> str:
    width = prior_config.backbone_config.hidden_size
    return PRIOR_SIZES.get(width, f"width-{width}")


def _position_table(module: Any, _tokens: torch.Tensor, height: int, width: int) -> torch.Tensor:
    table = module.position_embeddings
    side = math.isqrt(table.shape[1] - 1)
    grid = (height // module.patch_size, width // module.patch_size)
    if grid == (side, side):
        return table
    patches = table[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2).float()
    patches = interpolate(patches, scale_factor=[(count + 0.1) / side for count in grid], mode="bicubic")
    return torch.cat([table[:, :1], patches.flatten(2).mT.to(table.dtype)], 1)


def use_original_positions(prior: Any) -> None:
    """Resample the position table as the original DINOv2 does, with a 0.1 offset that transformers leaves out."""
    embeddings = prior.backbone.embeddings
    embeddings.interpolate_pos_encoding = partial(_position_table, embeddings)


def patch_grid(size: Size, prior_config: Any) -> Size:
    """Rows and columns of patches that keep an image's shape and total about as many as the prior was trained on."""
    native = (prior_config.backbone_config.image_size // prior_config.patch_size) ** 2
    patches = getattr(prior_config, "input_patches", native)
    rows, columns = (min(max(round(side * math.sqrt(patches / math.prod(size))), 1), patches) for side in size)
    return rows, columns


def prior_input(image: torch.Tensor, scaling: str, prior_config: Any) -> torch.Tensor:
    """Scale and resize Bx3xHxW images in [-1, 1] for the prior."""
    patch, size = prior_config.patch_size, (image.shape[-2], image.shape[-1])
    if scaling == "signed":
        return interpolate(image, [-(-side // patch) * patch for side in size], mode="bilinear", align_corners=True)
    rows, columns = patch_grid(size, prior_config)
    mean, std = (image.new_tensor(values)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_STD))
    return (resize(image, (rows * patch, columns * patch)) / 2 + 0.5 - mean) / std


def prior_output(values: torch.Tensor, size: Size, input_scaling: str) -> torch.Tensor:
    """Undo the resizing of `prior_input` on a Bx1xhxw map."""
    if input_scaling == "signed":
        return interpolate(values, size, mode="bilinear", align_corners=True)
    return resize(values, size)


def disparity_to_depth(disparity: torch.Tensor, true_zero: bool) -> torch.Tensor:
    """Turn Bx1xHxW relative disparity into depth in [-1, 1], per image. Its scale does not matter.

    With `true_zero`, disparity 0 is infinitely far. Without it the shift does not matter either, and a typical depth
    range is assumed. The far end is at most twice the distance of the background, so sky cannot flatten the scene.
    """
    ranked = disparity[..., ::3, ::3].flatten(1).sort().values
    last = ranked.shape[1] - 1
    margin = last // 1000
    lowest, highest = ranked[:, margin, None], ranked[:, last - margin, None]
    shift = torch.zeros_like(lowest) if true_zero else (highest - lowest) / (_ASSUMED_RATIO - 1) - lowest
    nearest = (highest + shift).clamp_min(1e-30)
    ranked = (ranked + shift) / nearest

    sky_count = (ranked < 1 / _SKY_RATIO).sum(1, keepdim=True).clamp_max(last)
    background = ranked.gather(1, sky_count + (last - sky_count) // 10)
    floor = torch.maximum(ranked[:, margin, None], background / 2).clamp(0.5 / _SKY_RATIO, 0.999)
    depth = 1 / ((disparity.flatten(1) + shift) / nearest).clamp_max(1).clamp_min(floor)
    return (2 * (depth - 1) / (1 / floor - 1) - 1).view_as(disparity)
