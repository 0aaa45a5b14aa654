"""A LoRA on the U-Net, through peft."""

import copy
from pathlib import Path

from diffusers import UNet2DConditionModel
from peft import LoraConfig, get_peft_model_state_dict, set_peft_model_state_dict

from apdepth.io.repository import read_tensors
from apdepth.mono.pipeline_apdepth import ApDepthPipeline

LORA_FILE = "pytorch_lora_weights.safetensors"
# Attention alone is not enough: a small U-Net has next to none, and the prompt is empty.
_TARGETS = ["conv_in", "conv1", "conv2", "conv_out", "attn1.to_q", "attn1.to_k", "attn1.to_v", "attn1.to_out.0"]


def add_lora(unet: UNet2DConditionModel, rank: int, alpha: float | None) -> None:
    """Afterwards only the LoRA's weights are trainable."""
    unet.requires_grad_(False)
    unet.add_adapter(LoraConfig(r=rank, lora_alpha=alpha or rank, target_modules=_TARGETS))


def save_lora(pipeline: ApDepthPipeline, folder: Path) -> None:
    # Without the metadata the scale would be lost. The base's name may be a local path.
    metadata = pipeline.unet.peft_config["default"].to_dict() | {"base_model_name_or_path": None}
    weights = {name: tensor.contiguous() for name, tensor in get_peft_model_state_dict(pipeline.unet).items()}
    pipeline.save_lora_weights(folder, unet_lora_layers=weights, unet_lora_adapter_metadata=metadata)


def restore_lora(unet: UNet2DConditionModel, folder: Path) -> None:
    weights = {name.removeprefix("unet."): tensor for name, tensor in read_tensors(folder / LORA_FILE).items()}
    if weights.keys() != get_peft_model_state_dict(unet).keys():
        raise ValueError(
            f"The LoRA in {folder} adapts other layers than this run does. Pass the model that it started from as "
            "--pretrained_model_name_or_path."
        )
    set_peft_model_state_dict(unet, weights)


def fuse_and_unload(pipeline: ApDepthPipeline) -> ApDepthPipeline:
    pipeline.fuse_lora(safe_fusing=True)
    pipeline.unload_lora_weights()
    return pipeline


def fused_copy(pipeline: ApDepthPipeline) -> ApDepthPipeline:
    """Fusing and unfusing in place would round the frozen weights of a run that goes on."""
    duplicate = copy.copy(pipeline)
    duplicate.unet = copy.deepcopy(pipeline.unet)
    return fuse_and_unload(duplicate)
