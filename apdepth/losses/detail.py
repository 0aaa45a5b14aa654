"""Terms for a U-Net that only sharpens its prior. The prior's large-scale error would drown the signal at edges."""

from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from apdepth.losses.reconstruction import l1_loss


def _smooth(values: Tensor, cell: int) -> Tensor:
    cells = avg_pool2d(avg_pool2d(values, cell, ceil_mode=True), 3, 1, 1, count_include_pad=False)
    return interpolate(cells, values.shape[-2:], mode="bilinear")


def detail_loss(prediction: Tensor, target: Tensor, mask: Tensor, cell: int = 16) -> Tensor:
    """The mean absolute error, less its local mean over about three cells each way."""
    error = (prediction.float() - target.float()).where(mask, 0)
    return l1_loss(error, _smooth(error, cell) / _smooth(mask.float(), cell).clamp_min(1e-6), mask)


def drift_loss(latent: Tensor, prior_latent: Tensor, cell: int = 8) -> Tensor:
    """How far the local mean of a latent has moved from the prior's, which `detail_loss` leaves free."""
    return _smooth(latent.float() - prior_latent.float(), cell).abs().mean()
