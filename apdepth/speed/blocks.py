"""Faster forms of the monocular networks' blocks. `REWRITES` suit any device, and `TUNED_BLOCKS` the CPU."""

from typing import Any

import torch
from diffusers.models.attention_processor import Attention
from diffusers.models.upsampling import Upsample2D
from torch import Tensor
from torch.nn.functional import interpolate
from transformers.models.depth_anything.modeling_depth_anything import DepthAnythingFeatureFusionLayer

from apdepth.speed.algebra import are_plain, is_plain_inference
from apdepth.speed.layers import convolve_doubled, is_fusable


class TunedAttention(Attention):
    """With a prompt of two tokens, the query and output projections fold into the keys and values."""

    def forward(
        self, hidden_states: torch.Tensor, encoder_hidden_states: Any = None, attention_mask: Any = None, **kwargs: Any
    ) -> torch.Tensor:
        prompt, query, out = encoder_hidden_states, self.to_q, self.to_out[0]
        is_plain = prompt is not None and prompt.shape[1] <= 2 and attention_mask is None and not kwargs
        if not (is_plain and are_plain(query, out) and query.bias is None and is_plain_inference(hidden_states)):
            return super().forward(hidden_states, prompt, attention_mask, **kwargs)
        keys, values = (layer(prompt).unflatten(2, (self.heads, -1)) for layer in (self.to_k, self.to_v))
        keys = torch.einsum("bthd,hdc->bcht", keys * self.scale, query.weight.unflatten(0, (self.heads, -1)))
        values = torch.einsum("bthd,chd->bhtc", values, out.weight.unflatten(1, (self.heads, -1)))
        shares = (hidden_states @ keys.flatten(2)).unflatten(2, (self.heads, -1)).softmax(-1)
        return torch.baddbmm(out.bias, shares.flatten(2), values.flatten(1, 2))


class TunedFusion(DepthAnythingFeatureFusionLayer):
    """Its 1x1 projection commutes with enlarging, and has a quarter of the pixels before it."""

    def forward(self, hidden_state: torch.Tensor, residual: Any = None, size: Any = None) -> torch.Tensor:
        if residual is not None and residual.shape != hidden_state.shape:
            return super().forward(hidden_state, residual, size)
        if residual is not None:
            hidden_state = hidden_state + self.residual_layer1(residual)
        size = size or [2 * side for side in hidden_state.shape[2:]]
        return interpolate(
            self.projection(self.residual_layer2(hidden_state)), size, mode="bilinear", align_corners=True
        )


REWRITES: dict[type, type] = {Attention: TunedAttention, DepthAnythingFeatureFusionLayer: TunedFusion}


class TunedUpsample(Upsample2D):
    def forward(self, hidden_states: Tensor, output_size: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        doubled = tuple(2 * side for side in hidden_states.shape[2:])
        is_plain = self.interpolate and self.norm is None and self.name == "conv"
        if is_plain and tuple(output_size or doubled) == doubled and is_fusable(self.conv, hidden_states):
            return convolve_doubled(self.conv, hidden_states)
        return super().forward(hidden_states, output_size, *args, **kwargs)


TUNED_BLOCKS: dict[type, type] = {Upsample2D: TunedUpsample}
