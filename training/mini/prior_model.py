"""A prior as it trains: a LoRA (Hu et al., 2022) on its backbone, and a head that reads standardized tokens."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from peft import LoraConfig, LoraModel
from torch import Tensor
from torch.nn.functional import dropout1d, interpolate
from transformers import DepthAnythingForDepthEstimation

from apdepth.errors import InputError
from apdepth.mono.pipeline_apdepth import prior_input
from apdepth.mono.priors import ARCHITECTURES, join_backbone, load_prior
from training.mini.bundle import head_tensors
from training.mini.prior_recipe import PriorRecipe


def starting_prior(recipe: PriorRecipe) -> DepthAnythingForDepthEstimation:
    """The pinned DINOv2 under a random head, or under `initial_head`."""
    changes = recipe.model_dump(include={"tapped_blocks", "neck_widths", "fusion_width"}, exclude_none=True)
    architecture = ARCHITECTURES[recipe.backbone.size]._replace(**changes)
    if recipe.lora_first_block >= (blocks := architecture.tapped_blocks[-1]):
        raise InputError(f"lora_first_block counts from 0, and this backbone has {blocks} blocks.")
    if recipe.initial_head:
        head = head_tensors(load_prior(recipe.initial_head))
    else:
        shallow = architecture._replace(tapped_blocks=(1, 2, 3, 4))  # Its backbone is thrown away.
        head = head_tensors(DepthAnythingForDepthEstimation(shallow.config(initializer_range=0.03)))
        head["head.conv3.bias"].fill_(1)
    config = architecture.config(
        backbone_source=recipe.backbone.model_dump(exclude={"size"}),
        backbone_lora_rank=recipe.lora_rank,
        input_patches=recipe.input_patches,
        true_zero_disparity=True,
    )
    return load_prior(join_backbone(config, head))


def _autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(
        device.type, torch.bfloat16, enabled=device.type == "cuda" or torch.is_autocast_enabled("cpu")
    )


def backbone_tokens(prior: Any, images: Tensor) -> tuple[Tensor, ...]:
    """Each tapped block's tokens, for BxHxWx3 uint8 images whose sides are multiples of the patch size."""
    config = copy.copy(prior.config)
    config.input_patches = images.shape[1] * images.shape[2] // config.patch_size**2
    pixels = prior_input(images.movedim(-1, 1) / 127.5 - 1, "imagenet", config)
    with _autocast(images.device):
        return prior.backbone(pixels).feature_maps


def signed_disparity(prior: Any, tokens: Iterable[Tensor], size: Sequence[int]) -> Tensor:
    """The BxHxW disparity of images of this height and width, from before the head's last ReLU."""
    head = prior.head
    with _autocast(prior.device):
        features = head.conv1(prior.neck(list(tokens), size[0] // head.patch_size, size[1] // head.patch_size)[-1])
        features = features.contiguous(memory_format=torch.channels_last)
        features = head.conv2(interpolate(features, size, mode="bilinear", align_corners=True)).relu_()
    with torch.autocast(prior.device.type, enabled=False):  # bfloat16 would cut a smooth surface into terraces.
        return head.conv3(features.float())[:, 0]


class PriorWithLora(torch.nn.Module):
    """The tokens are standardized on the batches of tokens in `sample`. `finish` returns an ordinary prior."""

    mean: Tensor
    std: Tensor

    def __init__(self, prior: Any, recipe: PriorRecipe, sample: Iterable[Sequence[Tensor]]) -> None:
        super().__init__()
        self.prior, self.dropout = prior, recipe.dropout
        prior.backbone.requires_grad_(False)
        with torch.no_grad():
            tokens = [torch.stack(list(blocks))[:, :, 1:].flatten(1, 2) for blocks in sample]
            std, mean = torch.std_mean(torch.cat(tokens, 1).float(), 1)
        self.register_buffer("mean", mean)
        self.register_buffer("std", std + 0.1 * std.mean(1, keepdim=True))
        if recipe.initial_head:  # It then starts from what it predicts now.
            self._fold(-self.mean / self.std, 1 / self.std)
        self._merge_lora = None
        if recipe.lora_rank:
            self._merge_lora = _add_lora(prior.backbone, recipe.lora_rank, recipe.lora_first_block).merge_and_unload

    def forward(self, images: Tensor, stored_tokens: Sequence[Tensor] = ()) -> Tensor:
        """With `stored_tokens`, the backbone does not run, and only the size of the BxHxWx3 `images` matters."""
        blocks = zip(stored_tokens or backbone_tokens(self.prior, images), self.mean, self.std, strict=True)
        standardized = (dropout1d(((tokens - mean) / std).mT, self.dropout).mT for tokens, mean, std in blocks)
        return signed_disparity(self.prior, standardized, images.shape[1:3])

    @torch.no_grad()
    def _fold(self, means: Tensor, stds: Tensor) -> None:
        """Make the neck's first layers subtract `means` from their input, and divide it by `stds`."""
        for layer, mean, std in zip(self.prior.neck.reassemble_stage.layers, means, stds, strict=True):
            layer.projection.weight /= std[:, None, None]
            layer.projection.bias -= layer.projection.weight.flatten(1) @ mean

    def finish(self) -> DepthAnythingForDepthEstimation:
        self.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self._fold(self.mean, self.std)
        if self._merge_lora:
            self._merge_lora()
        return self.prior


def _add_lora(backbone: Any, rank: int, first_block: int) -> LoraModel:
    adapted = set(backbone.encoder.layer[first_block:].modules())
    layers = backbone.named_modules()
    targets = [name for name, layer in layers if layer in adapted and isinstance(layer, torch.nn.Linear)]
    lora = LoraModel(backbone, LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), "default")
    for layer in backbone.modules():
        layer.cast_input_dtype_enabled = False  # It would undo autocast's bfloat16.
    return lora
