"""Small patches of photos and depth maps, on which the VAE learns to reproduce both."""

import torch

from apdepth.mono.prior_scaling import disparity_to_depth
from apdepth.training.mini.views import Source, labelled_images

_PATCHES_PER_IMAGE = 6


def _cut(maps: torch.Tensor, side: int) -> torch.Tensor:
    top, left = (int(torch.randint(extent - side + 1, ())) for extent in maps.shape[1:])
    return maps[:, top : top + side, left : left + side].clone()


def collect_patches(sources: list[Source], side: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Nx3 photo patches, and Mx1 patches of the depth maps that have no holes, all in [-1, 1]."""
    photos, depths = [], []
    for source in sources:
        for image, disparity in labelled_images(source):
            photos += [_cut(image, side) for _ in range(_PATCHES_PER_IMAGE)]
            if not disparity.isnan().any():
                depth = disparity_to_depth(disparity[None], true_zero=True)[0]
                depths += [_cut(depth, side) for _ in range(_PATCHES_PER_IMAGE)]
    if not depths:
        raise ValueError("The VAE needs depth maps without holes. Add rendered scenes to `sources`.")
    return torch.stack(photos), torch.stack(depths)


def draw_patches(patches: torch.Tensor, count: int) -> torch.Tensor:
    """Random patches, half of them negated so that every level in [-1, 1] is common."""
    return patches[torch.randint(len(patches), (count,))] * (2 * torch.randint(2, (count, 1, 1, 1)) - 1)
