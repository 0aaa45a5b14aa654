"""All that trains, as one module, so that distributed training synchronises all of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from apdepth.io.repository import read_tensors
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.publishing import save_without_prior
from apdepth.training.fingerprints import fingerprint
from apdepth.training.mono.batches import Batch
from apdepth.training.mono.feature_alignment import FeatureAdapter
from apdepth.training.mono.latent_cache import DECODER_PREFIXES
from apdepth.training.mono.lora import add_lora, restore_lora, save_lora
from apdepth.training.mono.recipe import Recipe

_ADAPTER_FILE = "feature_adapter.safetensors"
_FULL_SIZE_PARAMETERS = 10**8
_FINE_TUNING_RATES = {"small": {"whole": 2e-4, "lora": 2e-3}, "full size": {"whole": 1e-5, "lora": 1e-4}}


class TrainableModel(nn.Module):
    """The pipeline's U-Net and VAE, which train in place. They stay in eval mode, so a step draws no random number."""

    def __init__(self, pipeline: ApDepthPipeline, recipe: Recipe) -> None:
        super().__init__()
        self.pipeline, self.recipe = pipeline, recipe
        pipeline.prior.requires_grad_(False)
        self.unet, self.vae = pipeline.unet.requires_grad_(True), pipeline.vae.requires_grad_(False)
        if recipe.lora_rank:
            add_lora(self.unet, recipe.lora_rank, recipe.lora_alpha)
        if pipeline.device.type == "cpu":  # Its convolutions are a quarter faster in this layout.
            for network in (self.unet, self.vae):
                network.to(memory_format=torch.channels_last)
        if recipe.gradient_checkpointing:
            self.unet.enable_gradient_checkpointing()
        # Distributed training ignores what is frozen when it wraps the model, so the decoder starts out trainable.
        self.train_decoder(recipe.decoder_start_step is not None)
        widths = self.unet.config.block_out_channels[-1], pipeline.prior.config.backbone_config.hidden_size
        self.adapter = FeatureAdapter(*widths) if recipe.aligns_features else None

    def train_decoder(self, enabled: bool) -> None:
        for name, weight in self.vae.named_parameters():
            weight.requires_grad_(enabled and name.startswith(DECODER_PREFIXES))

    def parameter_groups(self) -> list[dict[str, Any]]:
        trainable = [(name, weight) for name, weight in self.named_parameters() if weight.requires_grad]
        groups = [
            {"params": [pair for pair in trainable if pair[0].startswith("vae.") == is_decoder], "lr": rate}
            for is_decoder, rate in [(False, self._learning_rate()), (True, self.recipe.decoder_learning_rate)]
        ]
        return [group for group in groups if group["params"]]

    def _learning_rate(self) -> float:
        size = "full size" if self.unet.num_parameters() > _FULL_SIZE_PARAMETERS else "small"
        return self.recipe.learning_rate or _FINE_TUNING_RATES[size]["lora" if self.recipe.lora_rank else "whole"]

    def forward(self, batches: Sequence[Batch], decode: bool, align: bool) -> list[dict[str, Tensor]]:
        """For each batch its `latent` and, if asked for, its `depth` and adapted mid-block `features`."""
        return [self._predict(batch, decode, align) for batch in batches]

    def _predict(self, batch: Batch, decode: bool, align: bool) -> dict[str, Tensor]:
        captured = []
        with self.unet.mid_block.register_forward_hook(lambda _block, _inputs, output: captured.append(output)):
            outputs = {"latent": self.pipeline.predict_latent(batch.prior_latent, batch.image_latent)}
        if decode:
            outputs["depth"] = self.pipeline.decode(outputs["latent"])
        if align and self.adapter:
            outputs["features"] = self.adapter(captured[0])
        return outputs

    def frozen_fingerprint(self) -> str:
        """A digest of the weights that never train. Ask before the decoder is held back."""
        frozen = {name: weight for name, weight in self.named_parameters() if not weight.requires_grad}
        # Sorted values, since a library's new version may rename the tensors that it holds in memory.
        return fingerprint(sorted(map(fingerprint, [*frozen.values(), *self.pipeline.prior.parameters()])))

    def save_weights(self, folder: Path) -> None:
        """A LoRA alone, or else a pipeline without its prior, which `apdepth.load(folder, prior)` opens."""
        if self.recipe.lora_rank:
            save_lora(self.pipeline, folder)
        else:
            save_without_prior(self.pipeline, folder)
        if self.adapter:
            tensors = {name: tensor.contiguous() for name, tensor in self.adapter.state_dict().items()}
            save_file(tensors, folder / _ADAPTER_FILE)

    @torch.no_grad()
    def restore_additions(self, checkpoint: Path) -> None:
        """Load what `starting_pipeline` does not: the LoRA and the feature adapter."""
        if self.recipe.lora_rank:
            restore_lora(self.unet, checkpoint)
        if self.adapter:
            self.adapter.load_state_dict(read_tensors(checkpoint / _ADAPTER_FILE))
