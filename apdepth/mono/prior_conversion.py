"""Depth Anything V2 in its original key names, as a transformers model."""

import re
from typing import Any, NamedTuple

import torch
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

from apdepth.errors import InputError
from apdepth.hub.repository import load_whole
from apdepth.mono.prior_scaling import PRIOR_SIZES


class Architecture(NamedTuple):
    width: int
    heads: int
    tapped_blocks: tuple[int, ...]
    """Counted from 1. The last one is also the depth of the backbone."""
    neck_widths: tuple[int, ...]
    fusion_width: int
    swiglu: bool = False

    def config(self, **extra: Any) -> DepthAnythingConfig:
        backbone = Dinov2Config(
            hidden_size=self.width,
            num_attention_heads=self.heads,
            num_hidden_layers=self.tapped_blocks[-1],
            out_indices=list(self.tapped_blocks),
            use_swiglu_ffn=self.swiglu,
            image_size=518,
            reshape_hidden_states=False,
        )
        return DepthAnythingConfig(
            backbone_config=backbone,
            reassemble_hidden_size=self.width,
            neck_hidden_sizes=list(self.neck_widths),
            fusion_hidden_size=self.fusion_width,
            **extra,
        )


ARCHITECTURES = {
    "small": Architecture(384, 6, (3, 6, 9, 12), (48, 96, 192, 384), 64),
    "base": Architecture(768, 12, (3, 6, 9, 12), (96, 192, 384, 768), 128),
    "large": Architecture(1024, 16, (5, 12, 18, 24), (256, 512, 1024, 1024), 256),
    "giant": Architecture(1536, 24, (10, 20, 30, 40), (1536,) * 4, 384, swiglu=True),
}

# Applied in order. The targets are the names on disk, which `from_pretrained` renames again in memory.
_RENAMES: list[tuple[str, Any]] = [
    (r"^pretrained\.(cls_token|mask_token)", r"backbone.embeddings.\1"),
    (r"^pretrained\.pos_embed", "backbone.embeddings.position_embeddings"),
    (r"^pretrained\.patch_embed\.proj", "backbone.embeddings.patch_embeddings.projection"),
    (r"^pretrained\.norm", "backbone.layernorm"),
    (r"^pretrained\.blocks", "backbone.encoder.layer"),
    (r"attn\.proj", "attention.output.dense"),
    (r"ls(\d)\.gamma", r"layer_scale\1.lambda1"),
    (r"mlp\.w12", "mlp.weights_in"),
    (r"mlp\.w3", "mlp.weights_out"),
    (r"^depth_head\.projects\.(\d)", r"neck.reassemble_stage.layers.\1.projection"),
    (r"^depth_head\.resize_layers\.(\d)", r"neck.reassemble_stage.layers.\1.resize"),
    (r"^depth_head\.scratch\.layer(\d)_rn", lambda match: f"neck.convs.{int(match[1]) - 1}"),
    (r"^depth_head\.scratch\.refinenet(\d)", lambda match: f"neck.fusion_stage.layers.{4 - int(match[1])}"),
    (r"\.out_conv\.", ".projection."),
    (r"resConfUnit(\d)\.conv(\d)", r"residual_layer\1.convolution\2"),
    (r"^depth_head\.scratch\.output_conv1", "head.conv1"),
    (r"^depth_head\.scratch\.output_conv2\.0", "head.conv2"),
    (r"^depth_head\.scratch\.output_conv2\.2", "head.conv3"),
]


def rename_tensors(original: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    renamed = {}
    for key, tensor in original.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        if "attn.qkv" in key:
            for role, third in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                renamed[key.replace("attn.qkv", f"attention.attention.{role}")] = third.clone()
        else:
            renamed[key] = tensor
    return renamed


def convert_prior(
    original: dict[str, torch.Tensor],
    name: str = "the prior",
    architecture: Architecture | None = None,
    dtype: torch.dtype = torch.float32,
) -> DepthAnythingForDepthEstimation:
    """Build the model that an original state dict describes. The four published sizes are recognized by width."""
    if architecture is None:
        token = original.get("pretrained.cls_token")
        if token is None or token.shape[-1] not in PRIOR_SIZES:
            raise InputError(
                f"{name} is not Depth Anything V2. Pass depth_anything_v2_vit{{s,b,l,g}}.pth as the prior."
            )
        architecture = ARCHITECTURES[PRIOR_SIZES[token.shape[-1]]]
    config, tensors = architecture.config(), rename_tensors(original)
    return load_whole(DepthAnythingForDepthEstimation, name, None, config=config, state_dict=tensors, dtype=dtype)
