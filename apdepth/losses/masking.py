"""What every masked loss does first."""

import torch
from torch import Tensor


def masked_pair(prediction: Tensor, target: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Both maps in at least float32 and zero outside the mask, so that NaN there reaches no value or gradient."""
    check_shapes(prediction, target, mask)
    dtype = working_dtype(prediction)
    return prediction.to(dtype).where(mask, 0), target.to(dtype).where(mask, 0)


def working_dtype(values: Tensor) -> torch.dtype:
    return torch.promote_types(values.dtype, torch.float32)


def check_shapes(prediction: Tensor, target: Tensor, mask: Tensor) -> None:
    shape = prediction.shape
    if len(shape) != 4 or target.shape != shape or mask.shape != (shape[0], 1, *shape[2:]):
        raise ValueError(
            "Expected a prediction and a target of BxCxHxW and a mask of Bx1xHxW, "
            f"not {tuple(shape)}, {tuple(target.shape)} and {tuple(mask.shape)}."
        )
    if mask.dtype != torch.bool:
        raise ValueError(f"The mask must be boolean, True where the target is known, not {mask.dtype}.")
