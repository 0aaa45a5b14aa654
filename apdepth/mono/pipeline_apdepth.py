"""ApDepth: depth from one U-Net pass over an image and a frozen Depth Anything V2 estimate.

`save_pretrained` copies this file and `modeling_apdepth.py` into the checkpoint, with their imports from this package
inlined. So those modules may import only what diffusers, transformers and torch already need.
"""

import copy
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, AutoencoderTiny, DiffusionPipeline, UNet2DConditionModel
from diffusers.utils import BaseOutput
from torch.nn.functional import pad as pad_edges
from transformers import DepthAnythingForDepthEstimation

from apdepth.errors import InputError
from apdepth.io.atomic import staged_files
from apdepth.mono.ensemble import merge_views
from apdepth.mono.image_processor import RESAMPLE_MODES, ApDepthImageProcessor, ImageInput, Size, mark_sky, round_up
from apdepth.mono.lora_loading import ApDepthLoraLoaderMixin
from apdepth.mono.outlines import outline_share
from apdepth.mono.overflow import keep_overflow, run_finite
from apdepth.mono.prior_scaling import (
    ASSUMED_RATIO,
    disparity_range,
    has_true_zero,
    normalized_depth,
    prior_input,
    prior_output,
    size_name,
    use_original_positions,
)
from apdepth.mono.prior_shift import find_sky, remove_shift
from apdepth.mono.standalone import forget_origin, single_file_source, write_transformers_configs
from apdepth.mono.subclass_source import own_members, subclass_source
from apdepth.mono.true_disparity import restore_disparity

FORMAT_VERSION = 2
Maps = np.ndarray | torch.Tensor | list[np.ndarray] | list[torch.Tensor]


@dataclass
class ApDepthOutput(BaseOutput):
    """
    Args:
        prediction: Relative depth in [0, 1], 0 near and 1 far, as float32: NxHxWx1 for `"np"` and Nx1xHxW for `"pt"`.
            A list of N maps when their sizes differ.
        uncertainty: With an `ensemble_size` above 1, the views' standard deviation, in the same form and units.
        disparity: With `output_disparity`, inverse depth in the same form: about 1 at the nearest surface, and 0 for
            the sky. It is right up to one scale per image if the pipeline `has_true_zero`.
    """

    prediction: Maps
    uncertainty: Maps | None = None
    disparity: Maps | None = None


class ApDepthPipeline(DiffusionPipeline, ApDepthLoraLoaderMixin):
    """Deterministic one-step depth, up to an unknown scale and shift per image.

    Args:
        unet: Reads the prior's latent, then the image's, and gives the depth latent.
        vae: Encodes the image and the prior's map, and decodes depth.
        prior: A relative-depth Depth Anything V2 model.
        empty_prompt: The text encoder's output for the unpadded empty prompt, tokens x width.
        prior_size: The prior that the U-Net was trained with, such as `"giant"`. Defaults to the given one.
        prior_input_scaling: `"signed"` feeds the image in [-1, 1] at its own size, as the paper's weights expect.
            `"imagenet"` applies ImageNet statistics and the prior's own resolution.
        prior_output_scaling: `"none"` encodes raw disparity, which ties the U-Net to `prior_size`.
            `"depth"` encodes normalized depth, so that any prior fits.
        prediction_type: `"sample"` if the U-Net gives the depth latent, `"residual"` if it corrects the prior's.
        default_processing_resolution: Used when a call names none.
        outline_threshold: If set, the U-Net's map is used only where the prior's bends by more than this, so that
            texture cannot enter smooth surfaces. It needs a `prior_output_scaling` of `"depth"`.
        prior_noise: The error in far disparities that a prior with a true zero is expected to make, as a share of the
            nearest disparity. Depth is corrected for the bias that inverting them would have.
        reference_prior: A prior with a true zero, which settles the unknown shift of `prior`. Without one, `"depth"`
            takes the farthest point to be four times as far as the nearest.
        adds_reference_prior: Whether `apdepth.load` supplies one along with a `prior` that has an unknown shift.
    """

    model_cpu_offload_seq = "prior->reference_prior->vae->unet"
    _optional_components = ["reference_prior"]  # noqa: RUF012

    def __init__(
        self,
        unet: UNet2DConditionModel,
        vae: AutoencoderKL | AutoencoderTiny,
        prior: DepthAnythingForDepthEstimation,
        empty_prompt: list[list[float]] | None = None,
        prior_size: str | None = None,
        prior_input_scaling: str = "signed",
        prior_output_scaling: str = "none",
        prediction_type: str = "sample",
        default_processing_resolution: int | None = None,
        format_version: int = FORMAT_VERSION,
        outline_threshold: float | None = None,
        prior_noise: float = 0.0,
        reference_prior: DepthAnythingForDepthEstimation | None = None,
        adds_reference_prior: bool = True,
    ) -> None:
        super().__init__()
        self.register_modules(unet=unet, vae=vae, prior=prior, reference_prior=reference_prior)
        self.register_to_config(
            empty_prompt=empty_prompt,
            prior_size=prior_size or size_name(prior.config),
            prior_input_scaling=prior_input_scaling,
            prior_output_scaling=prior_output_scaling,
            prediction_type=prediction_type,
            default_processing_resolution=default_processing_resolution,
            format_version=format_version,
            outline_threshold=outline_threshold,
            prior_noise=prior_noise,
            adds_reference_prior=adds_reference_prior,
        )
        self._check_parts()
        self.vae_scale_factor = 2 ** (len(vae.config.block_out_channels) - 1)
        self.image_processor = ApDepthImageProcessor()
        self.runner: Callable[..., torch.Tensor] | None = None  # `apdepth.optimize` sets it, to call `depth` through.
        self._prompt: tuple[Any, torch.Tensor] = None, torch.empty(0)

    @property
    def components(self) -> dict[str, Any]:
        """The networks that this pipeline has."""
        return {name: network for name, network in super().components.items() if network is not None}

    @property
    def has_true_zero(self) -> bool:
        """Whether `disparity` is right up to scale.

        If not, as in the paper's model, it takes the farthest point to be four times as far as the nearest.
        """
        knows_zero = has_true_zero(self.prior.config) or self.reference_prior is not None
        return knows_zero and self.config.prior_output_scaling == "depth"

    @property
    def _noise(self) -> float:
        return self.config.prior_noise if has_true_zero(self.prior.config) else 0.0

    def _check_parts(self) -> None:
        config, unet, latent_channels = self.config, self.unet.config, self.vae.config.latent_channels
        if config.format_version > FORMAT_VERSION:
            raise InputError(f"The checkpoint has format {config.format_version}. Upgrade apdepth to open it.")
        _require_choice("prior_input_scaling", config.prior_input_scaling, ["signed", "imagenet"])
        _require_choice("prior_output_scaling", config.prior_output_scaling, ["none", "depth"])
        _require_choice("prediction_type", config.prediction_type, ["sample", "residual"])
        if (unet.in_channels, unet.out_channels) != (2 * latent_channels, latent_channels):
            raise InputError(
                f"The unet has {unet.in_channels} input and {unet.out_channels} output channels, but this vae needs "
                f"{2 * latent_channels} and {latent_channels}. Use the unet and vae of one trained ApDepth checkpoint."
            )
        if np.shape(config.empty_prompt)[1:] != (unet.cross_attention_dim,):
            raise InputError(
                f"The unet needs an `empty_prompt` of tokens x {unet.cross_attention_dim} values, not the shape "
                f"{np.shape(config.empty_prompt)}. `apdepth.load` computes it from the unet's own text_encoder."
            )
        if config.outline_threshold is not None and (
            config.outline_threshold <= 0 or config.prior_output_scaling != "depth"
        ):
            raise InputError('`outline_threshold` must be positive, and needs a `prior_output_scaling` of "depth".')
        if self.prior.config.depth_estimation_type != "relative":
            raise InputError("The prior predicts metric depth. Pass a relative-depth Depth Anything V2 model.")
        if self.reference_prior is not None and not has_true_zero(self.reference_prior.config):
            raise InputError("The `reference_prior` needs `true_zero_disparity`, as the prior of mini has.")
        if config.prior_output_scaling == "none" and config.prior_size != size_name(self.prior.config):
            raise InputError(
                f"This unet was trained on the raw output of the {config.prior_size} prior, and the "
                f"{size_name(self.prior.config)} prior has another scale. Pass the {config.prior_size} one as `prior`."
            )

    # The stages, shared with training. Images are Bx3xHxW in [-1, 1], and every stage returns float32.
    # None may wait for the device or copy to it, since a CUDA graph records them. An overflow comes out as NaN.

    def _prior_disparity(self, image: torch.Tensor) -> torch.Tensor:
        return _disparity(self.prior, image, self.config.prior_input_scaling)

    def _prior_depth(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """At the prior's own size: normalized depth, and the two results of `disparity_range`."""
        disparity, sky = self._prior_disparity(image), None
        if self.has_true_zero and not has_true_zero(self.prior.config):
            reference = _disparity(self.reference_prior, image, "imagenet")
            sky = find_sky(disparity, reference)
            disparity = keep_overflow(remove_shift(disparity, reference), disparity)
        relative, floor = disparity_range(disparity, self.has_true_zero, self._noise)
        depth = keep_overflow(normalized_depth(relative, floor, self._noise), disparity)
        return depth, relative if sky is None else relative.masked_fill(sky, 0), floor

    def prior_map(self, image: torch.Tensor) -> torch.Tensor:
        """The prior's Bx1xHxW estimate, scaled as the U-Net expects it."""
        is_depth = self.config.prior_output_scaling == "depth"
        estimate = self._prior_depth(image)[0] if is_depth else self._prior_disparity(image)
        return prior_output(estimate, _size(image), self.config.prior_input_scaling)

    def encode(self, pixels: torch.Tensor) -> torch.Tensor:
        """The scaled posterior mean of images or one-channel maps."""
        encoded = self.vae.encode(pixels.to(self.vae.dtype).expand(-1, 3, -1, -1))
        latent = encoded.latents if isinstance(self.vae, AutoencoderTiny) else encoded.latent_dist.mean
        return latent.float() * self.vae.config.scaling_factor

    def _empty_prompt(self, device: torch.device) -> torch.Tensor:
        values, prompt = self._prompt
        if values is not self.config.empty_prompt or prompt.device != device:
            prompt = torch.tensor(self.config.empty_prompt, device=device)
            if not torch.compiler.is_exporting():
                self._prompt = self.config.empty_prompt, prompt
        return prompt

    def predict_latent(self, prior_latent: torch.Tensor, image_latent: torch.Tensor) -> torch.Tensor:
        """The one U-Net pass, at timestep 1."""
        latents = torch.cat([prior_latent, image_latent], 1).to(self.unet.dtype)
        prompt = self._empty_prompt(latents.device).to(latents.dtype, copy=True).expand(len(latents), -1, -1)
        output = self.unet(latents, latents.new_ones(1), prompt).sample.float()
        return prior_latent + output if self.config.prediction_type == "residual" else output

    def decode(self, latent: torch.Tensor) -> torch.Tensor:
        """Bx1xHxW depth around [-1, 1], not clipped."""
        decoded = self.vae.decode((latent / self.vae.config.scaling_factor).to(self.vae.dtype)).sample
        return decoded.float().mean(1, keepdim=True)

    def keep_surfaces(self, decoded: torch.Tensor, prior_map: torch.Tensor) -> torch.Tensor:
        """Decoded depth near the prior's outlines, and the prior's own elsewhere. See `outline_threshold`."""
        if self.config.outline_threshold is None:
            return decoded
        return torch.lerp(prior_map, decoded, outline_share(prior_map.detach(), self.config.outline_threshold))

    def depth(self, image: torch.Tensor, pad: bool = True) -> torch.Tensor:
        """All the stages: Bx1xHxW depth in [0, 1]."""
        return self.refine(self.prior_map(image), image, pad)

    def depth_and_disparity(self, image: torch.Tensor, pad: bool = True) -> torch.Tensor:
        """Bx2xHxW: `depth`, and the disparity that it stands for."""
        if not self.has_true_zero:
            depth = self.depth(image, pad)
            return torch.cat([depth, 1 / (1 + (ASSUMED_RATIO - 1) * depth)], 1)
        prior_depth, relative, floor = self._prior_depth(image)
        depth = self.refine(prior_output(prior_depth, _size(image), self.config.prior_input_scaling), image, pad)
        disparity = restore_disparity(depth, relative, floor, self._noise, self.config.outline_threshold is not None)
        return torch.cat([depth, mark_sky(disparity)], 1)

    def refine(self, prior_map: torch.Tensor, image: torch.Tensor, pad: bool = True) -> torch.Tensor:
        """The stages after `prior_map`."""
        height, width = _size(image)
        inputs = [prior_map, image]
        if pad or min(height, width) < self.vae_scale_factor:
            margins = (
                0,
                round_up(width, self.vae_scale_factor) - width,
                0,
                round_up(height, self.vae_scale_factor) - height,
            )
            inputs = [pad_edges(pixels, margins, mode="replicate") for pixels in inputs]
        if image.is_cuda:  # One batch keeps a GPU busier. On a CPU it would only take more memory.
            latents = self.encode(torch.cat([inputs[0].expand_as(inputs[1]), inputs[1]])).chunk(2)
        else:
            latents = tuple(map(self.encode, inputs))
        decoded = self.decode(self.predict_latent(*latents))[..., :height, :width]
        depth = self.keep_surfaces(decoded, prior_map[..., : decoded.shape[2], : decoded.shape[3]])
        return (keep_overflow(depth.clamp(-1, 1), depth) + 1) / 2

    def _finite(self, stage: Callable[..., torch.Tensor], image: torch.Tensor, **options: Any) -> torch.Tensor:
        # The VAE is the likeliest to overflow, since raw disparity reaches the hundreds.
        networks = [self.vae, self.unet, self.prior, self.reference_prior]
        return run_finite(partial(stage, image, **options), [network for network in networks if network is not None])

    def run(self, image: torch.Tensor, pad: bool = True, output_disparity: bool = False) -> torch.Tensor:
        """The stages on the fastest path, checked for overflow."""
        stages = self.depth_and_disparity if output_disparity else self.depth
        return self._finite(partial(self.runner, stages) if self.runner else stages, image, pad=pad)

    @torch.no_grad()
    def __call__(
        self,
        image: ImageInput | Sequence[ImageInput],
        *,
        processing_resolution: int | None = None,
        match_input_resolution: bool = True,
        resample_method: str = "bilinear",
        batch_size: int = 1,
        ensemble_size: int = 1,
        output_uncertainty: bool = True,
        output_disparity: bool = False,
        output_type: str = "np",
        pad: bool = True,
        return_dict: bool = True,
    ) -> Any:
        """Predict relative depth. Each result equals that of its image run alone.

        Args:
            image: Paths, URLs, PIL images, arrays (HxW, HxWxC, NxHxWxC), tensors (HxW, CxHxW, NxCxHxW), or a list of
                any sizes. Floats span 0..1, uint16 0..65535, and other integers 0..255.
            processing_resolution: The longer side at which the networks run. 0 keeps each image's size, and `None`
                uses the checkpoint's default.
            match_input_resolution: Whether to resize each map back to its image's size.
            resample_method: `"bilinear"`, `"bicubic"` or `"nearest"`.
            batch_size: How many images of one processing size run together.
            ensemble_size: Above 1, merge that many mirrored and rescaled views.
            output_uncertainty: Whether an ensemble also returns its spread.
            output_disparity: Whether to return `disparity` as well, which keeps the shape of the scene.
            output_type: `"np"` or `"pt"`.
            pad: `False` reproduces the published code, which drops the last rows and columns of a size that is not a
                multiple of 8 and stretches the rest, so that edges drift.

        Returns:
            An `ApDepthOutput`, or with `return_dict=False` the tuple (prediction, uncertainty), which
            `output_disparity` extends.

        Example:
            ```python
            pipe = apdepth.load()
            result = pipe("photo.jpg", output_disparity=True)
            pipe.image_processor.visualize_depth(result.prediction)[0].save("depth.png")
            ```
        """
        _require_choice("output_type", output_type, ["np", "pt"])
        pixels, sizes = self._prepare(image, processing_resolution, resample_method)
        batched = self.predict_prepared(pixels, batch_size, pad, ensemble_size, output_disparity)

        def collect(channel: int, postprocess: Callable[..., torch.Tensor]) -> Maps:
            maps = [channels[channel, None] for channels in batched]
            if match_input_resolution:
                maps = [postprocess(one, size, resample_method) for one, size in zip(maps, sizes, strict=True)]
            return _collect(maps, output_type)

        processor = self.image_processor
        prediction = collect(0, processor.postprocess)
        uncertainty = collect(1, processor.postprocess) if output_uncertainty and ensemble_size > 1 else None
        disparity = collect(-1, processor.postprocess_disparity) if output_disparity else None
        if return_dict:
            return ApDepthOutput(prediction=prediction, uncertainty=uncertainty, disparity=disparity)
        return (prediction, uncertainty, disparity) if output_disparity else (prediction, uncertainty)

    @torch.no_grad()
    def predict_prior(self, image: ImageInput | Sequence[ImageInput], processing_resolution: int | None = None) -> Maps:
        """The prior's own relative disparity (larger is nearer) at each image's size, as NxHxWx1 arrays."""
        pixels, sizes = self._prepare(image, processing_resolution, "bilinear")
        batched = self._in_batches(partial(self._finite, self._prior_disparity), pixels, batch_size=1)
        scaling = self.config.prior_input_scaling
        return _collect([prior_output(d[None], size, scaling)[0] for d, size in zip(batched, sizes, strict=True)], "np")

    @torch.no_grad()
    def predict_prepared(
        self,
        pixels: list[torch.Tensor],
        batch_size: int = 1,
        pad: bool = True,
        ensemble_size: int = 1,
        output_disparity: bool = False,
    ) -> list[torch.Tensor]:
        """The 1xHxW depth of each result of `image_processor.preprocess`, for callers that resize on other threads.

        An ensemble adds its spread as a second channel, and `output_disparity` adds disparity as the last.
        """
        _require_integer("ensemble_size", ensemble_size, minimum=1)
        depth = partial(self.run, pad=pad, output_disparity=output_disparity)
        if ensemble_size == 1:
            return self._in_batches(depth, pixels, batch_size)
        if not pad:
            raise InputError("An ensemble needs `pad=True`, since stretched views would not line up.")
        return self._in_batches(partial(merge_views, depth, count=ensemble_size), pixels, batch_size)

    def resolution(self, requested: int | None) -> int | None:
        """The processing resolution that a call gets."""
        resolution = self.config.default_processing_resolution if requested is None else requested
        _require_integer("processing_resolution", resolution or 0, minimum=0)
        return resolution

    @property
    def _execution_device(self) -> torch.device:
        # diffusers searches every layer for offloading hooks, which takes as long as a small model's pass on a GPU.
        weight = next(self.unet.parameters())
        return weight.device if weight.is_cuda else super()._execution_device

    def _prepare(
        self, image: ImageInput | Sequence[ImageInput], resolution: int | None, method: str
    ) -> tuple[list[torch.Tensor], list[Size]]:
        resolution = self.resolution(resolution)
        _require_choice("resample_method", method, list(RESAMPLE_MODES))
        processor, device = self.image_processor, self._execution_device
        prepared = [processor.preprocess(one, resolution, method, device) for one in processor.unbatch(image)]
        if not prepared:
            raise InputError("`image` holds no images.")
        return [pixels for pixels, _ in prepared], [size for _, size in prepared]

    def _in_batches(
        self, network: Callable[[torch.Tensor], torch.Tensor], images: list[torch.Tensor], batch_size: int
    ) -> list[torch.Tensor]:
        """Run images of equal size together, and return their maps in the order given."""
        _require_integer("batch_size", batch_size, minimum=1)
        groups = defaultdict(list)
        for index, pixels in enumerate(images):
            groups[pixels.shape].append(index)
        batches = [group[i : i + batch_size] for group in groups.values() for i in range(0, len(group), batch_size)]
        maps: dict[int, torch.Tensor] = {}
        for indices in self.progress_bar(batches) if len(batches) > 1 else batches:
            batch = torch.stack([images[index] for index in indices]).to(self._execution_device)
            maps.update(zip(indices, network(batch / 255 * 2 - 1), strict=True))
        self.maybe_free_model_hooks()
        return [maps[index] for index in range(len(images))]

    def to(self, *args: Any, **kwargs: Any) -> "ApDepthPipeline":
        # diffusers warns that float16 will fail on a CPU, which it does not.
        return super().to(*args, **{"silence_dtype_warnings": True} | kwargs)

    def save_pretrained(self, save_directory: str | Path, **kwargs: Any) -> None:
        """Write a folder that `DiffusionPipeline` and `AutoModelForDepthEstimation` open without this package."""
        if any(getattr(network, "peft_config", None) for network in (self.unet, self.prior)):
            raise InputError(
                "A model with a LoRA would not reload. Call `fuse_lora()` and `unload_lora_weights()` first."
            )
        if kwargs.get("push_to_hub"):
            super().save_pretrained(str(save_directory), **kwargs)
            return
        with staged_files(Path(save_directory), last=self.config_name) as scratch:
            super().save_pretrained(str(scratch), **kwargs)

    def save_config(self, save_directory: str | Path, **kwargs: Any) -> None:
        folder, file = Path(save_directory), Path(__file__)
        code = single_file_source(file.with_name("modeling_apdepth.py") if __package__ == "apdepth.mono" else file)
        if type(self).__module__ != __name__:
            code += subclass_source(type(self), ApDepthPipeline, code)
        super().save_config(folder, **kwargs)
        (folder / "pipeline.py").write_text(code, encoding="utf-8")
        write_transformers_configs(folder, type(self).__name__)
        forget_origin(folder)

    def to_json_string(self) -> str:
        index = json.loads(super().to_json_string()) | {"_class_name": ["pipeline", type(self).__name__]}
        index.pop("_name_or_path", None)
        if overrides := sorted(own_members(type(self), ApDepthPipeline) & {*dir(ApDepthPipeline)}):
            index["_overrides"] = overrides
        entries = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in index.items())
        return "{\n" + ",\n".join(entries) + "\n}\n"

    @classmethod
    def require_own_kind(cls, index: dict[str, Any]) -> None:
        """Refuse the `model_index.json` of a subclass that behaves differently."""
        if index.get("_overrides") and cls is ApDepthPipeline:
            raise InputError(
                f"This model needs its own class {index['_class_name'][-1]}, which replaces {index['_overrides'][0]}. "
                "Open it with that class, or with `DiffusionPipeline.from_pretrained(..., trust_remote_code=True)`."
            )

    @classmethod
    def _dict_from_json_file(cls, json_file: str | Path) -> dict[str, Any]:
        index = super()._dict_from_json_file(json_file)
        cls.require_own_kind(index)
        if Path(json_file).with_name("prior").joinpath("head.safetensors").exists():
            raise InputError("This folder lacks its prior's backbone. Use `apdepth.load`, or `apdepth convert` it.")
        # Lets the installed class open a checkpoint without trusting or running the code that travels with it.
        return index | {"_class_name": cls.__name__}

    def __getstate__(self) -> dict[str, Any]:
        priors = {name: self.components[name] for name in ("prior", "reference_prior") if name in self.components}
        return vars(self) | {name: _without_local_hooks(prior) for name, prior in priors.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        with torch.device("meta"):  # transformers knows where its hooks go only once a process has built such a model.
            type(self.prior)(copy.deepcopy(self.prior.config))

    def __repr__(self) -> str:
        shown = {key: value for key, value in self.config.items() if key != "empty_prompt"}
        return f"{type(self).__name__} {json.dumps(shown, indent=2, default=str)}"


def _disparity(prior: DepthAnythingForDepthEstimation, image: torch.Tensor, scaling: str) -> torch.Tensor:
    use_original_positions(prior)
    pixels = prior_input(image.float(), scaling, prior.config)
    return prior(pixels.to(prior.dtype)).predicted_depth[:, None].float()


def _without_local_hooks(module: Any) -> Any:
    """A copy that shares the weights. transformers' hooks cannot be pickled, and the next pass adds them again."""
    clone = copy.copy(module)
    clone._modules = {name: _without_local_hooks(child) for name, child in module._modules.items()}
    clone._forward_hooks = copy.copy(module._forward_hooks)
    for key, hook in module._forward_hooks.items():
        if getattr(hook, "__name__", "") == "output_capturing_hook":
            del clone._forward_hooks[key]
    for name in ("_output_capturing_hooks_installed", "interpolate_pos_encoding"):
        vars(clone).pop(name, None)
    return clone


def _size(maps: torch.Tensor) -> Size:
    return maps.shape[-2], maps.shape[-1]


def _collect(maps: list[torch.Tensor], output_type: str) -> Maps:
    if len({values.shape for values in maps}) > 1:
        return maps if output_type == "pt" else [values.movedim(0, -1).cpu().numpy() for values in maps]
    stacked = torch.stack(maps)
    return stacked if output_type == "pt" else stacked.movedim(1, -1).cpu().numpy()


def _require_choice(name: str, value: object, choices: list[str]) -> None:
    if value not in choices:
        raise InputError(f"`{name}` must be one of {choices}, not {value!r}.")


def _require_integer(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, int | np.integer) or value < minimum:
        raise InputError(f"`{name}` must be an integer of at least {minimum}, not {value!r}.")
