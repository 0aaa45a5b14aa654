"""The transformer blocks of the full-size networks, with joined projections and fused kernels between."""

from typing import Any

import torch
from diffusers.models.activations import GEGLU
from diffusers.models.attention_processor import Attention, AttnProcessor2_0
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention
from transformers.models.dinov2.modeling_dinov2 import Dinov2Layer, Dinov2SwiGLUFFN

from apdepth.speed.algebra import are_plain
from apdepth.speed.cuda.operations import add_bias, add_norm, can_fuse, gate
from apdepth.speed.cuda.projections import project, store_together
from apdepth.speed.rewrites import TunedAttention

_SCORES_AT_ONCE = 2**27


def _attend(tokens: Tensor, layers: list[nn.Linear], heads: int) -> Tensor:
    query, key, value = project(tokens, layers).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def _attend_with_one_head(tokens: Tensor, layers: list[nn.Linear]) -> Tensor:
    """The VAE's head is too wide for flash attention, and two plain products beat the kernel that remains."""
    query, key, value = project(tokens, layers).chunk(3, 2)
    # The softmax ignores what all keys share. Without it, the scores are small enough for float16.
    key = (key - key.mean(1, keepdim=True)) * key.shape[2] ** -0.5
    rows = max(_SCORES_AT_ONCE // (key.shape[0] * key.shape[1]), 1)
    return torch.cat([(part @ key.mT).softmax(-1) @ value for part in query.split(rows, 1)], 1)


class FusedAttention(TunedAttention):
    def projections(self) -> list[nn.Linear]:
        return [] if self.is_cross_attention else [self.to_q, self.to_k, self.to_v]

    def forward(
        self, hidden_states: Tensor, encoder_hidden_states: Any = None, attention_mask: Any = None, **kwargs: Any
    ) -> Tensor:
        layers, out = self.projections(), self.to_out[0]
        extras = encoder_hidden_states, attention_mask, self.spatial_norm, self.norm_q, self.norm_k, *kwargs.values()
        is_plain = layers and all(extra is None for extra in extras) and type(self.processor) is AttnProcessor2_0
        if is_plain and self.rescale_output_factor == 1 and are_plain(*layers, out) and can_fuse(hidden_states):
            if hidden_states.ndim == 3 and self.group_norm is None and not self.residual_connection:
                return out(_attend(hidden_states, layers, self.heads))
            if hidden_states.ndim == 4 and self.group_norm and self.residual_connection and self.heads == 1:
                mixed = _attend_with_one_head(self.group_norm(hidden_states).flatten(2).mT, layers)
                return add_bias(linear(mixed, out.weight).mT.view_as(hidden_states), out.bias, hidden_states)
        return super().forward(hidden_states, encoder_hidden_states, attention_mask, **kwargs)


class FusedGeglu(GEGLU):
    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if can_fuse(hidden_states):
            return gate(self.proj(hidden_states), True)
        return super().forward(hidden_states, *args, **kwargs)


class FusedLayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        if self.bias is not None and len(self.normalized_shape) == 1 and can_fuse(input):
            return add_norm(input, self, None, None)[1]
        return super().forward(input)


class FusedSwiglu(Dinov2SwiGLUFFN):
    def projections(self) -> list[nn.Linear]:
        return [self.gate_proj, self.up_proj]

    def forward(self, x: Tensor) -> Tensor:
        layers = self.projections()
        if are_plain(*layers) and can_fuse(x):
            return self.down_proj(gate(project(x, layers), False))
        return super().forward(x)


class FusedDinov2Layer(Dinov2Layer):
    def projections(self) -> list[nn.Linear]:
        return [self.attention.q_proj, self.attention.k_proj, self.attention.v_proj]

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None, **kwargs: Any) -> Tensor:
        layers, attention = self.projections(), self.attention
        is_plain = attention_mask is None and not self.training and attention.config._attn_implementation == "sdpa"
        if not (is_plain and are_plain(*layers, self.norm2) and can_fuse(hidden_states)):
            return super().forward(hidden_states, attention_mask, **kwargs)
        mixed = attention.o_proj(_attend(self.norm1(hidden_states), layers, attention.num_attention_heads))
        stream, normed = add_norm(hidden_states, self.norm2, mixed, self.layer_scale1.lambda1)
        return torch.addcmul(stream, self.mlp(normed), self.layer_scale2.lambda1)


def join_projections(network: nn.Module) -> None:
    for module in network.modules():
        layers = module.projections() if isinstance(module, FusedAttention | FusedSwiglu | FusedDinov2Layer) else []
        if layers and are_plain(*layers):
            store_together(layers)


FUSED_ATTENTION: dict[type, type] = {
    Attention: FusedAttention,
    GEGLU: FusedGeglu,
    nn.LayerNorm: FusedLayerNorm,
    Dinov2SwiGLUFFN: FusedSwiglu,
    Dinov2Layer: FusedDinov2Layer,
}
