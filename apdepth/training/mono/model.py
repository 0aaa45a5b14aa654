"""All that trains behind the prior, as one module, so that distributed training synchronizes all of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from apdepth.hub.repository import read_tensors
from apdepth.mono.checkpoints import DECODER_PREFIXES, save_without_prior
from apdepth.mono.digests import PRIOR_DIGEST_FILE, weights_digest
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.training.mono.batches import Batch
from apdepth.training.mono.feature_alignment import FeatureAdapter
from apdepth.training.mono.lora import UNET_TARGETS, save_lora, train_lora
from apdepth.training.mono.parts import Parts, learning_rate
from apdepth.training.mono.recipe import Recipe

_ADAPTER_FILE = "feature_adapter.safetensors"
_UNET_ALONE = Parts(prior=False, unet=True)


class TrainableModel(nn.Module):
    """The pipeline's U-Net and VAE, which train in place. They stay in eval mode, so a step draws no random number."""

    def __init__(self, pipeline: ApDepthPipeline, recipe: Recipe, parts: Parts = _UNET_ALONE) -> None:
        super().__init__()
        self.pipeline, self.recipe, self.parts = pipeline, recipe, parts
        self.unet, self.vae = pipeline.unet.requires_grad_(parts.unet), pipeline.vae.requires_grad_(False)
        if recipe.lora_rank and parts.unet:
            train_lora(self.unet, UNET_TARGETS, recipe.lora_rank, recipe.lora_alpha)
        if pipeline.device.type == "cpu":  # Its convolutions are a quarter faster in this layout.
            for network in (self.unet, self.vae):
                network.to(memory_format=torch.channels_last)
        if recipe.gradient_checkpointing:
            self.unet.enable_gradient_checkpointing()
        # Distributed training ignores what is frozen when it wraps the model, so the decoder starts out trainable.
        self.train_decoder(recipe.decoder_start_step is not None)
        widths = self.unet.config.block_out_channels[-1], pipeline.prior.config.backbone_config.hidden_size
        self.adapter = FeatureAdapter(*widths) if recipe.aligns_features and parts.unet else None

    def train_decoder(self, enabled: bool) -> None:
        for name, weight in self.vae.named_parameters():
            weight.requires_grad_(enabled and name.startswith(DECODER_PREFIXES))

    def parameter_groups(self) -> list[dict[str, Any]]:
        trainable = [(name, weight) for name, weight in self.named_parameters() if weight.requires_grad]
        rates = {False: learning_rate(self.pipeline, self.recipe), True: self.recipe.decoder_learning_rate}
        groups = [
            {"params": [pair for pair in trainable if pair[0].startswith("vae.") == is_decoder], "lr": rate}
            for is_decoder, rate in rates.items()
        ]
        return [group for group in groups if group["params"]]

    def forward(self, batches: Sequence[Batch], decode: bool, align: bool) -> list[dict[str, Tensor]]:
        """For each batch its `latent` and, if asked for, its `depth` and adapted mid-block `features`."""
        return [self._predict(batch, decode, align) for batch in batches]

    def _predict(self, batch: Batch, decode: bool, align: bool) -> dict[str, Tensor]:
        captured = []
        with self.unet.mid_block.register_forward_hook(lambda _block, _inputs, output: captured.append(output)):
            outputs = {"latent": self.pipeline.predict_latent(batch.prior_latent, batch.image_latent)}
        if decode:
            outputs["depth"] = batch.keep_surfaces(self.pipeline.decode(outputs["latent"]))
        if align and self.adapter:
            outputs["features"] = self.adapter(captured[0])
        return outputs

    def save_weights(self, folder: Path) -> None:
        """A LoRA alone, or else a pipeline that `apdepth.load` opens, with a digest in place of a frozen prior."""
        if self.recipe.lora_rank:
            save_lora(self.pipeline, folder)
        else:
            if self.parts.prior:
                self.pipeline.prior.save_pretrained(folder / "prior")
            else:
                save_file({"prior": weights_digest(self.pipeline.prior)}, folder / PRIOR_DIGEST_FILE)
            save_without_prior(self.pipeline, folder)
        if self.adapter:
            tensors = {name: tensor.contiguous() for name, tensor in self.adapter.state_dict().items()}
            save_file(tensors, folder / _ADAPTER_FILE)

    def restore_adapter(self, checkpoint: Path) -> None:
        """Load the feature adapter, which is no part of the pipeline."""
        if self.adapter:
            self.adapter.load_state_dict(read_tensors(checkpoint / _ADAPTER_FILE))
