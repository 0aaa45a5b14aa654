"""A loss on the direction in which surfaces face."""

from torch import Tensor

from apdepth.losses.masking import masked_pair


def slope_loss(prediction: Tensor, target: Tensor, mask: Tensor, focal_length: float) -> Tensor:
    """The mean difference in tilt, in radians along rows and columns, between two Bx1xHxW maps of log depth.

    An angle is bounded, so faint speckle on a surface counts about as much as a misplaced edge.
    """
    maps = masked_pair(prediction, target, mask)
    total, count = maps[0].new_zeros(2)
    for axis in (2, 3):
        length = mask.shape[axis] - 1
        pairs = mask.narrow(axis, 0, length) & mask.narrow(axis, 1, length)
        found, true = ((values.diff(dim=axis) * focal_length).atan() for values in maps)
        total, count = total + ((found - true).abs() * pairs).sum(), count + pairs.sum()
    return total / count.clamp_min(1)
