"""How an image enters a Depth Anything V2 prior, and how its disparity leaves it."""

import math
from functools import partial
from typing import Any

import torch
from torch.nn.functional import interpolate

from apdepth.mono.image_processor import Size, resize, round_up

PRIOR_SIZES = {384: "small", 768: "base", 1024: "large", 1536: "giant"}
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SKY_RATIO = 25
"""Anything this many times farther than the nearest surface has no say in the range of normalized depth."""
ASSUMED_RATIO = 4
"""Farthest over nearest depth, for a prior whose disparity has an unknown shift and no reference to settle it."""
_LONGEST_SHAPE = 4
"""A prior that is sized by its shorter side gets no more patches than a picture of this shape has."""


def has_true_zero(prior_config: Any) -> bool:
    """Whether the prior's disparity is 0 at infinity, as ours is, and not shifted, as Depth Anything's is."""
    return getattr(prior_config, "true_zero_disparity", False)


def size_name(prior_config: Any) -> str:
    width = prior_config.backbone_config.hidden_size
    return PRIOR_SIZES.get(width, f"width-{width}")


def _cubic_weights(side: int, count: int, device: torch.device) -> torch.Tensor:
    """count x side: torch's bicubic resampling as a matrix, which unlike its `scale_factor` can be exported."""
    centers = torch.arange(count, device=device) + 0.5
    taps = torch.arange(-2, side + 2, device=device)
    distance = ((centers * side / (centers[-1:] + 0.6) - 0.5)[:, None] - taps).abs()
    inner = (1.25 * distance - 2.25) * distance * distance + 1
    outer = -0.75 * (distance - 1) * (distance.clamp_max(2) - 2) ** 2
    repeated_edges = taps.clamp(0, side - 1)[:, None] == torch.arange(side, device=device)
    return torch.where(distance < 1, inner, outer) @ repeated_edges.float()


def _position_table(module: Any, _tokens: torch.Tensor, height: int, width: int) -> torch.Tensor:
    table = module.position_embeddings
    side = math.isqrt(table.shape[1] - 1)
    rows, columns = (_cubic_weights(side, length // module.patch_size, table.device) for length in (height, width))
    # The original leaves the table alone at its own size. A tensor keeps that choice in an exported graph.
    is_native = (rows.sum().round() == side) & (columns.sum().round() == side)
    rows, columns = (
        torch.where(is_native, torch.eye(weights.shape[0], side, device=table.device), weights)
        for weights in (rows, columns)
    )
    with torch.autocast(table.device.type, enabled=False):
        patches = columns @ (rows @ table[0, 1:].float().reshape(side, -1)).unflatten(1, (side, -1))
    return torch.cat([table[:, :1], patches.flatten(0, 1)[None].to(table.dtype)], 1)


def use_original_positions(prior: Any) -> None:
    """Resample the position table as the original DINOv2 does, with a 0.1 offset that transformers leaves out."""
    embeddings = prior.backbone.embeddings
    if "interpolate_pos_encoding" not in vars(embeddings):
        embeddings.interpolate_pos_encoding = partial(_position_table, embeddings)


def patch_grid(size: Size, prior_config: Any) -> Size:
    """Rows and columns of patches that keep an image's shape and total about as many as the prior was trained on.

    With `input_by_shorter_side` it is the largest square in the image that has so many, as in Depth Anything.
    """
    native = (prior_config.backbone_config.image_size // prior_config.patch_size) ** 2
    patches = getattr(prior_config, "input_patches", native)
    area = torch.sym_float(size[0] * size[1])  # The sym_ functions also take the free sizes of an export.
    if getattr(prior_config, "input_by_shorter_side", False):
        area = torch.sym_max(torch.sym_float(torch.sym_min(*size)) ** 2, area / _LONGEST_SHAPE)
    scale = (patches / area) ** 0.5
    rows, columns = (torch.sym_min(torch.sym_max(math.floor(side * scale + 0.5), 1), patches) for side in size)
    return rows, columns


def prior_input(image: torch.Tensor, scaling: str, prior_config: Any) -> torch.Tensor:
    """Scale and resize Bx3xHxW images in [-1, 1] for the prior."""
    patch, size = prior_config.patch_size, (image.shape[-2], image.shape[-1])
    if scaling == "signed":
        return interpolate(image, [round_up(side, patch) for side in size], mode="bilinear", align_corners=True)
    rows, columns = patch_grid(size, prior_config)
    colors = (resize(image, (rows * patch, columns * patch)) / 2 + 0.5).unbind(1)
    statistics = zip(colors, _IMAGENET_MEAN, _IMAGENET_STD, strict=True)
    return torch.stack([(color - mean) / std for color, mean, std in statistics], 1)


def prior_output(values: torch.Tensor, size: Size, input_scaling: str) -> torch.Tensor:
    """Undo the resizing of `prior_input` on a Bx1xhxw map."""
    if input_scaling == "signed":
        return interpolate(values, size, mode="bilinear", align_corners=True)
    return resize(values, size)


def _allow_for_noise(disparity: Any, noise: float) -> Any:
    """The inverse of the expected depth, scaled so that 1 stays 1.

    To second order, the mean of 1 / (d + error) is (1 + noise² / d²) / d.
    """
    return disparity * (1 + noise**2) / (1 + noise**2 / (disparity**2 + 1e-12)) if noise else disparity


def undo_noise_allowance(biased: torch.Tensor, noise: float) -> torch.Tensor:
    """The inverse of `_allow_for_noise`, by Newton's method on its cubic."""
    if not noise:
        return biased
    target = biased / (1 + noise**2)
    root = target + noise / 2  # Never below the solution.
    for _ in range(3):
        root = root - ((root - target) * root * root - target * noise**2) / (root * (3 * root - 2 * target))
    return root


def disparity_range(disparity: torch.Tensor, true_zero: bool, noise: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
    """Bx1xHxW disparity as a share of the nearest surface's, and the Bx1x1x1 share at which normalized depth ends.

    With `true_zero`, disparity 0 is infinitely far. Without it the shift does not matter, and a typical depth range is
    assumed. The far end is at most twice the distance of the background, so sky cannot flatten the scene.
    `noise` is the typical error of far disparities, as a share of the nearest. Ignoring it brings far things too near.
    """
    ranked = disparity[..., ::3, ::3].flatten(1).sort().values
    last = ranked.shape[1] - 1
    margin = last // 1000
    lowest, highest = ranked[:, margin, None], ranked[:, last - margin, None]
    shift = torch.zeros_like(lowest) if true_zero else (highest - lowest) / (ASSUMED_RATIO - 1) - lowest
    nearest = (highest + shift).clamp_min(1e-30)
    ranked = (ranked + shift) / nearest

    sky_count = (ranked < 1 / SKY_RATIO).sum(1, keepdim=True).clamp_max(last)
    ranked = _allow_for_noise(ranked, noise)
    background = ranked.gather(1, sky_count + (last - sky_count) // 10)
    floor = torch.maximum(ranked[:, margin, None], background / 2)
    floor = floor.clamp(_allow_for_noise(1 / SKY_RATIO, noise) / 2, 0.999)
    return (disparity + shift[..., None, None]) / nearest[..., None, None], floor[..., None, None]


def normalized_depth(relative: torch.Tensor, floor: torch.Tensor, noise: float = 0.0) -> torch.Tensor:
    """Depth in [-1, 1] from the results of `disparity_range`."""
    depth = 1 / _allow_for_noise(relative, noise).clamp_max(1).clamp_min(floor)
    return 2 * (depth - 1) / (1 / floor - 1) - 1


def disparity_to_depth(disparity: torch.Tensor, true_zero: bool, noise: float = 0.0) -> torch.Tensor:
    """Turn Bx1xHxW relative disparity into depth in [-1, 1], per image. Its scale does not matter."""
    return normalized_depth(*disparity_range(disparity, true_zero, noise), noise)
