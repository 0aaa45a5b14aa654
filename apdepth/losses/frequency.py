"""The latent FFT loss of ApDepth."""

import torch
from torch import Tensor

from apdepth.losses.masking import masked_pair


def latent_fft_loss(prediction: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """The mean difference of two BxCxHxW latents' spectral magnitudes, weighted from 1 (constant) to 2 (finest).

    Both latents are zeroed outside the Bx1xHxW mask. The transform is unnormalized, so the value grows with the size.
    It is blind to phase: a negated or circularly shifted latent scores 0, so use it beside a reconstruction term.
    """
    predicted, wanted = (torch.fft.fft2(latent).abs() for latent in masked_pair(prediction, target, mask))
    rows, columns = (torch.arange(size).to(predicted) - size // 2 for size in prediction.shape[-2:])
    radius = torch.hypot(rows[:, None], columns)
    weight = torch.fft.ifftshift(1 + radius / (radius[0, 0] + 1e-8))
    return (weight * (predicted - wanted).abs()).mean()
