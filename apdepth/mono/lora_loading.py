"""LoRA for a pipeline that has no text encoder."""

from collections.abc import Sequence
from typing import Any, ClassVar

from diffusers.loaders import StableDiffusionLoraLoaderMixin


class ApDepthLoraLoaderMixin(StableDiffusionLoraLoaderMixin):
    _lora_loadable_modules: ClassVar[list[str]] = ["unet"]

    def load_lora_weights(
        self, pretrained_model_name_or_path_or_dict: Any, adapter_name: str | None = None, **kwargs: Any
    ) -> None:
        """Load a LoRA into the U-Net. The inherited method expects a text encoder as well."""
        source = pretrained_model_name_or_path_or_dict
        weights, alphas, metadata = self.lora_state_dict(source, return_lora_metadata=True, **kwargs)
        if not weights or not all(key.startswith("unet.") and "lora" in key for key in weights):
            raise ValueError("These are not LoRA weights for a unet. Pass what `save_lora_weights` wrote.")
        layers = dict(self.unet.named_modules())
        for key, factor in weights.items():
            name, is_first, _ = key.removeprefix("unet.").partition(".lora_A.")
            if is_first and (name not in layers or layers[name].weight.shape[1:] != factor.shape[1:]):
                raise ValueError(
                    f"This LoRA was trained on another unet: it does not fit {name}. Load it on the model that its "
                    "training started from, or open the run's output folder, which has it fused in."
                )
        self.load_lora_into_unet(weights, alphas, self.unet, adapter_name, _pipeline=self, metadata=metadata)

    def fuse_lora(self, components: Sequence[str] = ("unet",), **kwargs: Any) -> None:
        super().fuse_lora(list(components), **kwargs)

    def unfuse_lora(self, components: Sequence[str] = ("unet",), **kwargs: Any) -> None:
        super().unfuse_lora(list(components), **kwargs)
