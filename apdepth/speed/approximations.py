"""Options that trade accuracy for time. None is on by default, and none is saved with a model."""

from functools import partial
from typing import Any

import torch
from torch import nn

from apdepth.speed.kernels import is_plain_cpu_inference
from apdepth.speed.layers import TunedLinear


def _quantise_rows(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = matrix.abs().amax(1, keepdim=True).clamp_min(1e-12) / 127
    return (matrix / scale).round_().to(torch.int8), scale


class Int8Linear(nn.Linear):
    """Multiplies in 8 bits on the CPU, with a scale for each token and each output channel."""

    _quantised_from: tuple[int, int] | None = None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not is_plain_cpu_inference(input):
            return super().forward(input)
        if self._quantised_from != (version := (self.weight.data_ptr(), self.weight._version)):
            self._quantised, self._quantised_from = _quantise_rows(self.weight), version
        (tokens, token_scale), (weight, weight_scale) = _quantise_rows(input.flatten(0, -2)), self._quantised
        product = (torch._int_mm(tokens, weight.T) * token_scale).mul_(weight_scale.T)
        return (product if self.bias is None else product.add_(self.bias)).view(*input.shape[:-1], -1)


def use_int8(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) in (nn.Linear, TunedLinear):
            module.__class__ = Int8Linear


def use_tiny_decoder(vae: Any, tiny: Any) -> None:
    """Decode with an `AutoencoderTiny` that was distilled from `vae`.

    Encoding stays with `vae`: the tiny encoder has no normalisation layers, and raw disparity is far outside its range.
    """
    if type(vae).__name__ != "AutoencoderKL" or vae.config.latent_channels != tiny.config.latent_channels:
        raise ValueError("A tiny decoder fits only a model with the Stable Diffusion VAE that it was distilled from.")
    vae.decode = partial(_decode, tiny, tiny.config.scaling_factor / vae.config.scaling_factor)


def _decode(tiny: Any, scale: float, latent: torch.Tensor) -> Any:
    return tiny.to(latent.device, latent.dtype).decode(latent / scale)
