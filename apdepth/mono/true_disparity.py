"""From the U-Net's normalized depth back to disparity that is right up to scale."""

import torch
from torch.nn.functional import max_pool2d

from apdepth.mono.image_processor import resize
from apdepth.mono.prior_scaling import undo_noise_allowance

_EDGE_WINDOW = 7
"""The width of a prior's blurred edge, in its own pixels."""
_MOST_OVERSHOOT = 1.05


def _largest_nearby(maps: torch.Tensor) -> torch.Tensor:
    across = max_pool2d(maps, (1, _EDGE_WINDOW), 1, (0, _EDGE_WINDOW // 2))
    return max_pool2d(across, (_EDGE_WINDOW, 1), 1, (_EDGE_WINDOW // 2, 0))


def restore_disparity(
    depth: torch.Tensor, relative: torch.Tensor, floor: torch.Tensor, noise: float, only_outlines: bool = False
) -> torch.Tensor:
    """Undo the normalization of Bx1xHxW `depth` in [0, 1]. `relative` and `floor` are from `disparity_range`.

    What the normalization clamped comes from the prior, up to the outlines that `depth` has. If the U-Net changes
    `only_outlines`, nothing may come nearer than the prior's surfaces around it.
    """
    size, far_end = (depth.shape[-2], depth.shape[-1]), undo_noise_allowance(floor, noise)
    disparity = undo_noise_allowance(1 / (1 + depth * (1 / floor - 1)), noise)

    # Beside a nearer thing the prior is blurred, so the background is taken from a little farther out.
    front, back = _largest_nearby(relative), -_largest_nearby(-relative)
    step = (front + back - 2 * relative).abs()  # 0 on a slope.
    background = torch.lerp(relative, back, (step / far_end).clamp(0, 1))
    beyond = resize((background / far_end).clamp(0, 1), size)

    # A pixel belongs to the background if it lies much closer to the far end than that nearer thing does.
    gap = ((1 - far_end / front.clamp_min(far_end)) / (1 - far_end)).clamp_min(0.2)
    share = (2 - 6 * (1 - depth) / resize(gap, size)).clamp(0, 1)
    share = torch.maximum(share, resize((front < far_end).float(), size))
    disparity = disparity * (resize(relative.clamp_min(1), size) + share * (beyond - 1))
    if not only_outlines:
        return disparity
    # In a deep scene, a slight overshoot in depth would be a spike toward the camera.
    return torch.minimum(disparity, _MOST_OVERSHOOT * resize(front.clamp_min(far_end), size))
