"""LoRA on the U-Net and the prior. A file records the digests of its base model, and loads on no other."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import torch
from diffusers.loaders import StableDiffusionLoraLoaderMixin

from apdepth.errors import InputError
from apdepth.mono.digests import has_digest, weights_digest

DIGEST_PREFIX = "base_digest"
_LORA_ADVICE = (
    "Load it on the model that its training started from, with no other LoRA fused, or open the run's output folder, "
    "which has it fused in."
)


class ApDepthLoraLoaderMixin(StableDiffusionLoraLoaderMixin):
    _lora_loadable_modules: ClassVar[list[str]] = ["unet", "prior"]

    def load_lora_weights(
        self, pretrained_model_name_or_path_or_dict: Any, adapter_name: str | None = None, **kwargs: Any
    ) -> None:
        """Load a LoRA into the U-Net, the prior or both, and make it the active one."""
        source = pretrained_model_name_or_path_or_dict
        weights, alphas, metadata = self.lora_state_dict(source, return_lora_metadata=True, **kwargs)
        digests, prior_factors, unet_factors = (_under(name, weights) for name in (DIGEST_PREFIX, "prior", "unet"))
        factors = [*prior_factors, *unet_factors]
        if not factors or len(factors) + len(digests) < len(weights) or not all("lora" in key for key in factors):
            raise InputError("These are not LoRA weights for a unet or a prior. Pass what `save_lora_weights` wrote.")
        taken = {name for names in self.get_list_adapters().values() for name in names}
        if adapter_name in taken:
            raise InputError(f"There is already a LoRA called {adapter_name}. Choose another `adapter_name`.")
        name = adapter_name or min({f"default_{number}" for number in range(len(taken) + 1)} - taken)

        with self._without_offloading():
            self._require_base(digests)
            self._require_fit("prior", prior_factors)
            self._require_fit("unet", unet_factors)
            if unet_factors:
                self.load_lora_into_unet(weights, alphas, self.unet, name, _pipeline=self, metadata=metadata)
            if prior_factors:
                self._load_lora_into_prior(prior_factors, _under("prior", metadata or {}), name)
            self.set_adapters(name)

    def _require_base(self, digests: Mapping[str, torch.Tensor]) -> None:
        for part, digest in digests.items():
            if part not in self.components or not has_digest(self.components[part], digest):
                raise InputError(f"This LoRA was trained with another {part}. {_LORA_ADVICE}")
        # Format 1 had no digests. Of the models that it knew, only those of mini's kind have changed since.
        if not digests and self.config.format_version > 1 and self.config.prior_output_scaling == "depth":
            raise InputError(
                "This LoRA does not record its base model, so it is from apdepth 0.2 or earlier, and this model is "
                'newer. Load it on the model that it was trained on, such as `apdepth.load("mini-0.2")`, or join the '
                "two with `apdepth upgrade LORA --output_dir FOLDER`."
            )

    def _require_fit(self, part: str, factors: Mapping[str, torch.Tensor]) -> None:
        layers = dict(getattr(self, part).named_modules())
        for key, factor in factors.items():
            name, is_first, _ = key.partition(".lora_A.")
            if is_first and (name not in layers or layers[name].weight.shape[1:] != factor.shape[1:]):
                raise InputError(f"This LoRA was trained on another {part}: it does not fit {name}. {_LORA_ADVICE}")
            if ".lora_" in key and not {key.replace("lora_A", "lora_B"), key.replace("lora_B", "lora_A")} <= {*factors}:
                raise InputError(f"This LoRA is incomplete: {part}.{key} lacks its other factor.")

    def _load_lora_into_prior(self, factors: dict[str, torch.Tensor], settings: dict[str, Any], name: str) -> None:
        peft = import_module("peft")  # diffusers would demand what a saved pipeline imports by a statement.
        ranks = {key.partition(".lora_A.")[0]: len(factor) for key, factor in factors.items() if ".lora_A." in key}
        unscaled = {"rank_pattern": ranks, "alpha_pattern": ranks}
        self.prior.add_adapter(peft.LoraConfig(**(settings or unscaled) | {"target_modules": list(ranks)}), name)
        peft.set_peft_model_state_dict(self.prior, factors, name)

    @contextmanager
    def _without_offloading(self) -> Iterator[None]:
        """Offloaded weights cannot be read, and new layers would get no hooks."""
        by_model, by_layer, _ = self._optionally_disable_offloading(self)
        try:
            yield
        finally:
            if by_model:
                self.enable_model_cpu_offload(device=self._offload_device)
            elif by_layer:
                self.enable_sequential_cpu_offload(device=self._offload_device)

    def save_lora_weights(
        self,
        save_directory: str | Path,
        unet_lora_layers: Mapping[str, torch.Tensor] | None = None,
        prior_lora_layers: Mapping[str, torch.Tensor] | None = None,
        unet_lora_adapter_metadata: dict[str, Any] | None = None,
        prior_lora_adapter_metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Save a LoRA that was trained on this pipeline, whose digests go into the file. It must not be fused."""
        layers = {part: one for part, one in [("unet", unet_lora_layers), ("prior", prior_lora_layers)] if one}
        if not layers:
            raise InputError("Pass `unet_lora_layers`, `prior_lora_layers` or both.")
        layers[DIGEST_PREFIX] = {part: weights_digest(network) for part, network in self.components.items()}
        metadata = {"unet": unet_lora_adapter_metadata, "prior": prior_lora_adapter_metadata}
        for part, settings in metadata.items():  # peft notes the folder that the network came from.
            metadata[part] = settings and settings | {"base_model_name_or_path": None}
        self._save_lora_weights(save_directory, layers, metadata, **kwargs)

    def fuse_lora(self, components: Sequence[str] = ("unet", "prior"), **kwargs: Any) -> None:
        super().fuse_lora(list(components), **kwargs)

    def unfuse_lora(self, components: Sequence[str] = ("unet", "prior"), **kwargs: Any) -> None:
        super().unfuse_lora(list(components), **kwargs)


def _under(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(f"{prefix}."): value for key, value in entries.items() if key.startswith(f"{prefix}.")}
