"""Loading a Depth Anything V2 prior from any form in which it is published, as a transformers model."""

import re
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

from apdepth.backbones import HEAD_FILE, merged_prior_tensors
from apdepth.errors import InputError
from apdepth.mono.pipeline_apdepth import PRIOR_SIZES, use_original_positions
from apdepth.pretrained import LOADING, Repository, load_strict, read_tensors

PriorSource: TypeAlias = str | Path | DepthAnythingForDepthEstimation
PRIOR_DIGEST_FILE = "prior_digest.safetensors"
"""A training checkpoint has this in place of a frozen prior."""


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


def build_prior(config: DepthAnythingConfig, tensors: dict[str, torch.Tensor], dtype: torch.dtype) -> Any:
    model_class = DepthAnythingForDepthEstimation
    return load_strict(model_class, "the prior", None, config=config, state_dict=tensors, dtype=dtype)


def load_prior(
    prior: PriorSource,
    dtype: torch.dtype = torch.float32,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | Path | None = None,
    local_files_only: bool = False,
) -> DepthAnythingForDepthEstimation:
    """Load an original `.pth` file, or a folder or Hub id that holds one or a transformers (`-hf`) model.

    The keyword arguments are those of `from_pretrained`.

    Example:
        ```python
        pipe = apdepth.load("mini", prior=apdepth.load_prior("depth_anything_v2_vitg.pth"))
        ```
    """
    if isinstance(prior, str | Path):
        with LOADING:
            prior = _read(Repository(prior, revision, token, cache_dir, local_files_only), dtype)
    use_original_positions(prior)
    return prior.to(dtype).eval()


def _read(repository: Repository, dtype: torch.dtype) -> DepthAnythingForDepthEstimation:
    path = Path(repository.location).expanduser()
    if path.is_file():
        return _read_original(path, dtype)
    if path.suffix.lower() in (".pth", ".pt", ".safetensors") and not path.exists():
        raise FileNotFoundError(f"The prior {path} does not exist. Put the file there, or pass another as `prior`.")
    config = repository.read_json("config.json") or {}
    if config.get("model_type") == "depth_anything":
        if "backbone_source" in config and (heads := repository.find(HEAD_FILE)):
            head_config = DepthAnythingConfig.from_pretrained(heads[0].parent)
            return join_backbone(head_config, read_tensors(heads[0]), dtype, **repository.access)
        return repository.load(DepthAnythingForDepthEstimation, dtype=dtype)
    files = repository.find("*.pth")
    if len(files) != 1:
        raise InputError(f"{repository} holds no Depth Anything config.json, and {len(files)} .pth files.", "prior")
    return _read_original(files[0], dtype)


def _read_original(path: Path, dtype: torch.dtype) -> DepthAnythingForDepthEstimation:
    original = read_tensors(path)
    width = original["pretrained.cls_token"].shape[-1] if "pretrained.cls_token" in original else 0
    # The metric and V1 models have the same tensors and another meaning. Only their files' names differ.
    if width not in PRIOR_SIZES or re.match(r"depth_anything_(v2_metric|vit[sbl]14)", path.name, re.IGNORECASE):
        raise InputError(f"{path} is not Depth Anything V2 for relative depth (depth_anything_v2_vit*.pth).", "prior")
    return build_prior(ARCHITECTURES[PRIOR_SIZES[width]].config(), rename_tensors(original), dtype)


def join_backbone(
    config: DepthAnythingConfig, head: dict[str, torch.Tensor], dtype: torch.dtype = torch.float32, **hub: Any
) -> DepthAnythingForDepthEstimation:
    """Put a head on the DINOv2 that `config.backbone_source` pins, and merge any LoRA that comes with the head."""
    arrays = merged_prior_tensors(
        config.backbone_source, {key: one.float().numpy() for key, one in head.items()}, **hub
    )
    unused = tuple(f"backbone.encoder.layer.{n}." for n in range(config.backbone_config.num_hidden_layers, 40))
    tensors = {key: torch.from_numpy(values) for key, values in arrays.items() if not key.startswith(unused)}
    return build_prior(config, tensors, dtype)
