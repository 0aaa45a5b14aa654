"""Masked differences of depth maps and latents.

Maps are BxCxHxW, and a mask is boolean Bx1xHxW, True where the target is known. A mean pools the selected elements of
the whole batch, and an empty selection gives 0.
"""

from torch import Tensor
from torch.nn.functional import max_pool2d

from apdepth.losses.masking import masked_pair


def _error(prediction: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    prediction, target = masked_pair(prediction, target, mask)
    return prediction - target


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return values.sum() / (mask.sum() * values.shape[1]).clamp(min=1)


def mse_loss(prediction: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """The mean of (prediction - target)² over the mask."""
    return _mean(_error(prediction, target, mask).square(), mask)


def l1_loss(prediction: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """The mean of |prediction - target| over the mask."""
    return _mean(_error(prediction, target, mask).abs(), mask)


def gradient_loss(prediction: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """The mean change of the error between valid neighbors. Both directions share one mean."""
    error = _error(prediction, target, mask)
    across, down = mask[..., 1:] & mask[..., :-1], mask[..., 1:, :] & mask[..., :-1, :]
    total = (error.diff(dim=-1).abs() * across).sum() + (error.diff(dim=-2).abs() * down).sum()
    return total / ((across.sum() + down.sum()) * error.shape[1]).clamp(min=1)


def latent_masks(valid: Tensor, far: Tensor, cell: int) -> tuple[Tensor, Tensor]:
    """The latent cells whose `cell` x `cell` pixels are all valid, and those that far pixels complete."""

    def covered(mask: Tensor) -> Tensor:
        return max_pool2d((~mask).float(), cell) == 0

    valid_cells = covered(valid)
    return valid_cells, covered(valid | far) & ~valid_cells


def far_depth_loss(
    latent: Tensor, target_latent: Tensor, far_cells: Tensor, depth: Tensor, target: Tensor, far: Tensor
) -> Tensor:
    """Latent MSE plus pixel L1 where depth is known only to be far, such as sky. `latent_masks` gives `far_cells`."""
    return mse_loss(latent, target_latent, far_cells) + l1_loss(depth, target, far)
