"""Terms for a U-Net that only sharpens its prior. The prior's large-scale error would drown the signal at edges."""

from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, softsign

from apdepth.losses.masking import masked_pair
from apdepth.losses.reconstruction import l1_loss


def local_mean(values: Tensor, cell: int) -> Tensor:
    """A smooth mean over about three cells each way."""
    cells = avg_pool2d(avg_pool2d(values, cell, ceil_mode=True), 3, 1, 1, count_include_pad=False)
    return interpolate(cells, values.shape[-2:], mode="bilinear")


def detail_loss(prediction: Tensor, target: Tensor, mask: Tensor, cell: int = 16) -> Tensor:
    """The mean absolute error, less its local mean over about three cells each way."""
    error = (prediction.float() - target.float()).where(mask, 0)
    return l1_loss(error, local_mean(error, cell) / local_mean(mask.float(), cell).clamp_min(1e-6), mask)


def drift_loss(latent: Tensor, prior_latent: Tensor, cell: int = 8) -> Tensor:
    """How far the local mean of a latent has moved from the prior's, which `detail_loss` leaves free."""
    return local_mean(latent.float() - prior_latent.float(), cell).abs().mean()


def edge_loss(prediction: Tensor, target: Tensor, mask: Tensor, step: float = 0.1) -> Tensor:
    """One less the soft Dice overlap of the two maps' edges: signed jumps of about `step` or more between neighbors.

    Where an edge's place is uncertain, a mean error is least for a blur. This term is least for a sharp best guess.
    """
    maps = masked_pair(prediction, target, mask)
    shared, total = maps[0].new_zeros(2)
    for axis in (2, 3):
        length = mask.shape[axis] - 1
        pairs = mask.narrow(axis, 0, length) & mask.narrow(axis, 1, length)
        jumps = (values.diff(dim=axis) * (pairs / step) for values in maps)
        found, true = (softsign(jump * jump.abs()) for jump in jumps)
        shared, total = shared + (found * true).relu().sum(), total + found.square().sum() + true.square().sum()
    return 1 - (2 * shared + 1) / (total + 1)
