"""Options that trade accuracy for time. None is on by default, and none is saved with a model."""

from functools import partial
from typing import Any

import torch
from torch import nn

from apdepth.errors import InputError
from apdepth.speed.kernels import is_plain_cpu_inference
from apdepth.speed.layers import TunedLinear

_TOKEN_LEVELS, _TOKEN_ZERO = 127, 128
_WEIGHT_LEVELS = 63
"""AVX2 adds pairs of products in 16 bits, which larger weights would overflow."""


def _quantize_rows(matrix: torch.Tensor, levels: int) -> tuple[torch.Tensor, torch.Tensor]:
    scale = matrix.abs().amax(1, keepdim=True).clamp_min(1e-12) / levels
    return (matrix / scale).round_(), scale


class Int8Linear(nn.Linear):
    """Multiplies in 8 bits with oneDNN, with a scale for each token and each output channel."""

    _packed: tuple[tuple[int, int], torch.Tensor, torch.Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_packed": None}  # oneDNN's tensors cannot be copied.

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (is_plain_cpu_inference(input) and torch.backends.mkldnn.is_available()):
            return super().forward(input)
        version = self.weight.data_ptr(), self.weight._version
        if self._packed is None or self._packed[0] != version:
            weight, scale = _quantize_rows(self.weight, _WEIGHT_LEVELS)
            self._packed = version, torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), None), scale[:, 0]
        (_, weight, weight_scale), (tokens, scale) = self._packed, _quantize_rows(input.flatten(0, -2), _TOKEN_LEVELS)
        tokens, zeros = tokens.add_(_TOKEN_ZERO).to(torch.uint8), torch.zeros(self.out_features, dtype=torch.long)
        product = torch.ops.onednn.qlinear_pointwise(
            tokens, 1.0, _TOKEN_ZERO, weight, weight_scale, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(scale)
        return (product if self.bias is None else product.add_(self.bias)).view(*input.shape[:-1], -1)


def use_int8(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) in (nn.Linear, TunedLinear):
            module.__class__ = Int8Linear


def use_tiny_decoder(vae: Any, tiny: Any) -> None:
    """Decode with an `AutoencoderTiny` that was distilled from `vae`.

    Encoding stays with `vae`: the tiny encoder has no normalization layers, and raw disparity is far outside its range.
    """
    if type(vae).__name__ != "AutoencoderKL" or vae.config.latent_channels != tiny.config.latent_channels:
        raise InputError("A tiny decoder fits only a model with the Stable Diffusion VAE that it was distilled from.")
    vae.decode = partial(_decode, tiny, tiny.config.scaling_factor / vae.config.scaling_factor)


def _decode(tiny: Any, scale: float, latent: torch.Tensor) -> Any:
    return tiny.to(latent.device, latent.dtype).decode(latent / scale)
