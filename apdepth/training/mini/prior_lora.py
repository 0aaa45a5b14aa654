"""A trained prior as it trains on, with a LoRA on its backbone (Hu et al., 2022) and a fresh view at every step."""

import copy
import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, LoraModel
from torch.nn.functional import affine_grid, grid_sample

from apdepth.mono.image_processor import resize
from apdepth.mono.prior_scaling import prior_input
from apdepth.training.mini.prior_head import DRAFT_PATCHES, HeadOnTokens
from apdepth.training.mini.views import Labelled, augment, backbone_tokens

_ROLL_PROBABILITY, _ROLL_RADIANS = 0.25, 0.12


def roll(image: torch.Tensor, disparity: torch.Tensor, angle: float) -> Labelled:
    """Turn the camera about its axis, which leaves depth as it is, and zoom in until the frame is full."""
    height, width = image.shape[1:]
    cosine, sine = math.cos(angle), math.sin(angle)
    turn = torch.tensor([[[cosine, -sine * height / width, 0], [sine * width / height, cosine, 0]]])
    grid = affine_grid(turn / turn.abs().sum(2).max(), [1, 1, height, width], align_corners=False)
    turned_image, turned_disparity = (
        grid_sample(maps[None], grid, mode, "border", align_corners=False)[0]
        for maps, mode in ((image, "bilinear"), (disparity, "nearest"))
    )
    return turned_image, turned_disparity


def fresh_view(rng: np.random.Generator, labelled: Labelled) -> Labelled:
    image, disparity = labelled
    if rng.random() < _ROLL_PROBABILITY:
        image, disparity = roll(
            image, disparity, rng.normal(0, _ROLL_RADIANS) * min(image.shape[1] / image.shape[2], 1)
        )
    return augment(rng, image, disparity, mirror=rng.random() < 0.5)


class PriorWithLora(torch.nn.Module):
    """`sample` holds images on whose tokens the head is standardised. `finish` merges the LoRA into `prior`."""

    def __init__(self, prior: Any, rank: int, first_block: int, sample: list[torch.Tensor]) -> None:
        super().__init__()
        self.config, self.draft_config = prior.config, copy.copy(prior.config)
        self.draft_config.input_patches = DRAFT_PATCHES
        if prior.device.type == "cpu":  # There the fused kernel is slower in bfloat16.
            prior.backbone.set_attn_implementation("eager")
        with torch.no_grad():
            tokens = [backbone_tokens(prior.backbone, self._pixels(image))[0].flatten(1, 2) for image in sample]
        self.head = HeadOnTokens(prior, torch.cat(tokens, 1))
        self.head.reopen()
        adapted = set(prior.backbone.encoder.layer[first_block:].modules())
        targets = [
            name
            for name, layer in prior.backbone.named_modules()
            if layer in adapted and isinstance(layer, torch.nn.Linear)
        ]
        self.backbone = LoraModel(
            prior.backbone, LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), "default"
        )
        for layer in self.backbone.modules():
            layer.cast_input_dtype_enabled = False  # It would undo autocast's bfloat16.
        prior.config.backbone_lora_rank = getattr(prior.config, "backbone_lora_rank", 0) + rank

    def _pixels(self, image: torch.Tensor, draft: bool = False) -> torch.Tensor:
        return prior_input(image[None], "imagenet", self.draft_config if draft else self.config)

    def forward(self, views: list[Labelled], draft: bool) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Predicted and true disparities. A draft sees fewer patches, for less than half the cost."""
        batches = defaultdict(list)
        for image, disparity in views:
            pixels = self._pixels(image, draft)
            batches[pixels.shape].append((pixels, disparity))
        pairs = []
        for batch in batches.values():
            tokens = backbone_tokens(self.backbone, torch.cat([pixels for pixels, _ in batch]))
            for prediction, (_, disparity) in zip(self.head.predict(tokens, draft), batch, strict=True):
                size = prediction.shape[0], prediction.shape[1]
                pairs.append((prediction, resize(disparity[None].to(prediction.device), size, "nearest")[0, 0]))
        return pairs

    def finish(self) -> None:
        self.head.finish()
        self.backbone.merge_and_unload()
