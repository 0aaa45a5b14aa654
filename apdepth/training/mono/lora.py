"""A LoRA on the U-Net and the prior, through peft."""

import copy
from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model_state_dict

from apdepth.mono.pipeline_apdepth import ApDepthPipeline

LORA_FILE, ADAPTER_NAME = "pytorch_lora_weights.safetensors", "default"
# Attention alone is not enough: a small U-Net has next to none, and the prompt is empty.
UNET_TARGETS = ["conv_in", "conv1", "conv2", "conv_out", "attn1.to_q", "attn1.to_k", "attn1.to_v", "attn1.to_out.0"]


def train_lora(network: Any, targets: list[str], rank: int, alpha: float | None) -> None:
    """Add a LoRA, unless a checkpoint's is loaded. Afterwards only its weights are trainable."""
    if not getattr(network, "peft_config", None):
        network.add_adapter(LoraConfig(r=rank, lora_alpha=alpha or rank, target_modules=targets), ADAPTER_NAME)
    for name, weight in network.named_parameters():
        weight.requires_grad_("lora_" in name)


def load_lora(pipeline: ApDepthPipeline, file: Path) -> None:
    pipeline.load_lora_weights(str(file.parent), ADAPTER_NAME, weight_name=file.name)


def save_lora(pipeline: ApDepthPipeline, folder: Path) -> None:
    arguments = {}
    for part in pipeline.get_list_adapters():
        network = getattr(pipeline, part)
        factors = get_peft_model_state_dict(network, save_embedding_layers=False)
        arguments[f"{part}_lora_layers"] = {name: tensor.contiguous() for name, tensor in factors.items()}
        arguments[f"{part}_lora_adapter_metadata"] = network.peft_config[ADAPTER_NAME].to_dict()  # It has the scale.
    pipeline.save_lora_weights(folder, **arguments)


def fuse_and_unload(pipeline: ApDepthPipeline) -> ApDepthPipeline:
    pipeline.fuse_lora(safe_fusing=True)
    pipeline.unload_lora_weights()
    return pipeline


def save_fused(pipeline: ApDepthPipeline, folder: Path) -> None:
    """Save a complete pipeline with any LoRA fused in, and that LoRA beside it."""
    # Fusing and unfusing in place would round the frozen weights of a run that goes on.
    duplicate = copy.copy(pipeline)
    if adapted := pipeline.get_list_adapters():
        save_lora(pipeline, folder)
        for part in adapted:
            setattr(duplicate, part, copy.deepcopy(getattr(pipeline, part)))
        fuse_and_unload(duplicate)
    duplicate.save_pretrained(folder)
