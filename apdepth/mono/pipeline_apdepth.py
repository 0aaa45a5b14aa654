"""ApDepth: the depth of a photo from one pass of a diffusion U-Net (https://github.com/Haruko386/ApDepth).

1. A frozen Depth Anything V2, called the prior, makes a first estimate.
2. The VAE encodes that estimate and the photo.
3. The U-Net reads both latents and gives the latent of the depth, with no noise and no denoising loop.
4. The VAE decodes it.

The pipeline comes first, then its image processor, the same model for transformers, and the functions that they use.
`save_pretrained` copies this file into every saved model as `pipeline.py`, so it must work without apdepth.
"""

import json
import math
import re
import shutil
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers import AutoencoderKL, AutoencoderTiny, DiffusionPipeline, UNet2DConditionModel
from diffusers.loaders import StableDiffusionLoraLoaderMixin
from diffusers.pipelines.marigold import MarigoldImageProcessor
from diffusers.utils import BaseOutput, load_image
from PIL import Image
from PIL.ExifTags import Base as Tag
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d
from torch.nn.functional import pad as pad_edges
from transformers import DepthAnythingForDepthEstimation, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import DepthEstimatorOutput

FORMAT_VERSION = 2
FAST_PATCHES = 300
DIGEST_PREFIX = "base_digest"
ImageInput = str | PathLike[str] | Image.Image | np.ndarray | Tensor
Maps = np.ndarray | Tensor | list[np.ndarray] | list[Tensor]
Size = tuple[int, int]
# Where apdepth is in use, bad input raises its subclass of ValueError, which its commands report without a traceback.
InputError: type[ValueError] = getattr(sys.modules.get("apdepth.errors"), "InputError", ValueError)
# Two loads that overlap leave torch changed for good. Every copy of this file, and apdepth, finds this lock in `sys`.
_LOADING = vars(sys).setdefault("apdepth_loading_lock", threading.RLock())
_ONE_PASS = threading.RLock()


@dataclass
class ApDepthOutput(BaseOutput):
    """
    Args:
        prediction: Relative depth in [0, 1], 0 near and 1 far, as float32: NxHxWx1 for `"np"` and Nx1xHxW for `"pt"`.
            It is a list of N maps when their sizes differ.
        uncertainty: With an `ensemble_size` above 1, the standard deviation of the views, in the same form and units.
        disparity: With `output_disparity`, inverse depth in the same form: about 1 at the nearest surface, and 0 for
            the sky. It is right up to one scale per image if the pipeline `has_true_zero`.
    """

    prediction: Maps
    uncertainty: Maps | None = None
    disparity: Maps | None = None


class ApDepthPipeline(DiffusionPipeline, StableDiffusionLoraLoaderMixin):
    """Deterministic one-step depth estimation.

    Args:
        unet: Reads the prior's latent and the image's, and gives the depth latent.
        vae: Encodes the image and the prior's map, and decodes depth.
        prior: A relative-depth Depth Anything V2 model.
        empty_prompt: The text encoder's output for the unpadded empty prompt, tokens x width.
        prior_size: The size of the prior that the U-Net was trained with, such as `"giant"`. By default, `prior`'s.
        prior_input_scaling: `"signed"` gives the prior the image in [-1, 1] at its own size, as the paper does.
            `"imagenet"` applies ImageNet statistics and resizes to the prior's training resolution.
        prior_output_scaling: `"none"` encodes the prior's raw disparity, which ties the U-Net to `prior_size`.
            `"depth"` encodes normalized depth, so that any prior fits.
        prediction_type: `"sample"` if the U-Net gives the depth latent, `"residual"` if it corrects the prior's.
        default_processing_resolution: The processing resolution of a call that names none.
        outline_threshold: If set, the U-Net's depth is used only near edges of the prior's that are stronger than
            this, so that texture cannot enter smooth surfaces. It needs a `prior_output_scaling` of `"depth"`.
        prior_noise: The typical error of the prior's far disparities, as a fraction of the nearest disparity.
            Inverting noisy disparity biases depth, and this corrects the bias.
        reference_prior: A second prior, whose disparity is 0 at infinity. It tells the unknown shift of `prior`.
        adds_reference_prior: Whether `apdepth.load` adds a `reference_prior` when it is given a `prior` that needs one.
            `True` takes the prior of `mini`. `"open"` takes that of `open`, which allows commercial use.
    """

    model_cpu_offload_seq = "prior->reference_prior->vae->unet"
    _optional_components: ClassVar[list[str]] = ["reference_prior"]
    _lora_loadable_modules: ClassVar[list[str]] = ["unet", "prior"]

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
        adds_reference_prior: bool | str = True,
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
        self.runner: Callable[..., Tensor] | None = None  # `apdepth.optimize` sets a faster caller.
        self._prompt: tuple[Any, Tensor] = None, torch.empty(0)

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
        fast: bool = False,
        return_dict: bool = True,
    ) -> Any:
        """Predict relative depth. An image gets the same result in a batch as alone.

        Args:
            image: A path, a URL, a PIL image, an array (HxW, HxWxC, NxHxWxC), a tensor (HxW, CxHxW, NxCxHxW), or a
                list of them in any sizes. Floats span 0..1, uint16 0..65535, and other integers 0..255.
            processing_resolution: The longer side at which the networks run. 0 keeps each image's size, and `None`
                uses the checkpoint's default.
            match_input_resolution: Whether to resize each map back to its image's size.
            resample_method: `"bilinear"`, `"bicubic"` or `"nearest"`.
            batch_size: How many images of one processing size run together.
            ensemble_size: Above 1, average the predictions for that many mirrored and stretched views.
            output_uncertainty: Whether an ensemble also returns its standard deviation.
            output_disparity: Whether to return `disparity` as well, which keeps the shape of the scene.
            output_type: `"np"` or `"pt"`.
            pad: `False` reproduces the published code. That drops the last rows and columns of a size that is not a
                multiple of 8 and stretches the rest, which moves edges.
            fast: Run only the prior, at a lower resolution. This is faster, and edges are softer.

        Returns:
            An `ApDepthOutput`. With `return_dict=False` it is the tuple (prediction, uncertainty), followed by the
            disparity if that was asked for.

        Example:
            ```python
            pipe = apdepth.load()
            result = pipe("photo.jpg", output_disparity=True)
            pipe.image_processor.visualize_depth(result.prediction)[0].save("depth.png")
            ```
        """
        _require_choice("output_type", output_type, ["np", "pt"])
        pixels, sizes = self._prepare(image, processing_resolution, resample_method)
        batched = self.predict_prepared(pixels, batch_size, pad, ensemble_size, output_disparity, fast)

        def collect(channel: int, postprocess: Callable[..., Tensor]) -> Maps:
            maps = [channels[channel, None] for channels in batched]
            if match_input_resolution:
                maps = [postprocess(one, size, resample_method) for one, size in zip(maps, sizes, strict=True)]
            return _stack(maps, output_type)

        processor = self.image_processor
        prediction = collect(0, processor.postprocess)
        uncertainty = collect(1, processor.postprocess) if output_uncertainty and ensemble_size > 1 else None
        disparity = collect(-1, processor.postprocess_disparity) if output_disparity else None
        if return_dict:
            return ApDepthOutput(prediction=prediction, uncertainty=uncertainty, disparity=disparity)
        return (prediction, uncertainty, disparity) if output_disparity else (prediction, uncertainty)

    @torch.no_grad()
    def predict_prior(self, image: ImageInput | Sequence[ImageInput], processing_resolution: int | None = None) -> Maps:
        """The prior's own disparity (larger is nearer) at each image's size, as NxHxWx1 arrays."""
        pixels, sizes = self._prepare(image, processing_resolution, "bilinear")
        maps = zip(self._in_batches(partial(self._finite, self._prior_disparity), pixels, 1), sizes, strict=True)
        return _stack([prior_output(one[None], size, self.config.prior_input_scaling)[0] for one, size in maps], "np")

    @property
    def has_true_zero(self) -> bool:
        """Whether a disparity of 0 means infinitely far, so that `disparity` is right up to scale.

        If not, as in the paper's model, the farthest point is taken to be four times as far as the nearest.
        """
        knows_zero = has_true_zero(self.prior.config) or self.reference_prior is not None
        return knows_zero and self.config.prior_output_scaling == "depth"

    # The stages, which training shares. Images are Bx3xHxW in [-1, 1], and every stage returns float32.
    # CUDA graphs and exports trace them, so none may wait for the device, copy to it or depend on a fixed size.

    def depth(self, image: Tensor, pad: bool = True) -> Tensor:
        """All the stages: Bx1xHxW depth in [0, 1]."""
        return self.refine(self.prior_map(image), image, pad)

    def depth_and_disparity(self, image: Tensor, pad: bool = True) -> Tensor:
        """Bx2xHxW: `depth`, and the disparity that it stands for."""
        if not self.has_true_zero:
            depth = self.depth(image, pad)
            return torch.cat([depth, 1 / (1 + (ASSUMED_RATIO - 1) * depth)], 1)
        prior_depth, disparity, floor = self._prior_depth(image)
        depth = self.refine(prior_output(prior_depth, _size(image), self.config.prior_input_scaling), image, pad)
        disparity = restore_disparity(depth, disparity, floor, self._noise, self.config.outline_threshold is not None)
        return torch.cat([depth, mark_sky(disparity)], 1)

    def fast_depth_and_disparity(self, image: Tensor, patches: int = FAST_PATCHES) -> Tensor:
        """The same two maps from the prior alone, which sees the image as about `patches` patches."""
        if (self.config.prior_input_scaling, self.config.prior_output_scaling) != ("imagenet", "depth"):
            raise InputError("A model of the paper's design has no fast mode, since its depth comes from the U-Net.")
        depth, disparity = resize(torch.cat(self._prior_depth(image, patches)[:2], 1), _size(image)).split(1, 1)
        return torch.cat([(depth + 1) / 2, mark_sky(disparity)], 1)

    def prior_map(self, image: Tensor) -> Tensor:
        """Stage 1: the prior's Bx1xHxW estimate, scaled as the U-Net expects it."""
        is_depth = self.config.prior_output_scaling == "depth"
        estimate = self._prior_depth(image)[0] if is_depth else self._prior_disparity(image)
        return prior_output(estimate, _size(image), self.config.prior_input_scaling)

    def refine(self, prior_map: Tensor, image: Tensor, pad: bool = True) -> Tensor:
        """Stages 2 to 4: from `prior_map` and the image to depth in [0, 1]."""
        (height, width), factor = _size(image), self.vae_scale_factor
        inputs = [prior_map, image]
        if pad or min(height, width) < factor:
            margins = (0, round_up(width, factor) - width, 0, round_up(height, factor) - height)
            inputs = [pad_edges(pixels, margins, mode="replicate") for pixels in inputs]
        if image.is_cuda:  # One batch keeps a GPU busier. On a CPU it would only take more memory.
            latents = self.encode(torch.cat([inputs[0].expand_as(inputs[1]), inputs[1]])).chunk(2)
        else:
            latents = tuple(map(self.encode, inputs))
        decoded = self.decode(self.predict_latent(*latents))[..., :height, :width]
        depth = self.keep_surfaces(decoded, prior_map[..., : decoded.shape[2], : decoded.shape[3]])
        return (_keep_overflow(depth.clamp(-1, 1), depth) + 1) / 2

    def encode(self, pixels: Tensor) -> Tensor:
        """Stage 2: the latent of images or one-channel maps, which is the scaled mean of the VAE's posterior."""
        encoded = self.vae.encode(pixels.to(self.vae.dtype).expand(-1, 3, -1, -1))
        latent = encoded.latents if isinstance(self.vae, AutoencoderTiny) else encoded.latent_dist.mean
        return latent.float() * self.vae.config.scaling_factor

    def predict_latent(self, prior_latent: Tensor, image_latent: Tensor) -> Tensor:
        """Stage 3: the one U-Net pass, at timestep 1."""
        latents = torch.cat([prior_latent, image_latent], 1).to(self.unet.dtype)
        prompt = self._empty_prompt(latents.device).to(latents.dtype, copy=True).expand(len(latents), -1, -1)
        output = self.unet(latents, latents.new_ones(1), prompt).sample.float()
        return prior_latent + output if self.config.prediction_type == "residual" else output

    def decode(self, latent: Tensor) -> Tensor:
        """Stage 4: Bx1xHxW depth in about [-1, 1], not clipped."""
        decoded = self.vae.decode((latent / self.vae.config.scaling_factor).to(self.vae.dtype)).sample
        return decoded.float().mean(1, keepdim=True)

    def keep_surfaces(self, decoded: Tensor, prior_map: Tensor) -> Tensor:
        """The decoded depth near the prior's edges, and the prior's own elsewhere. See `outline_threshold`."""
        if self.config.outline_threshold is None:
            return decoded
        return torch.lerp(prior_map, decoded, edge_weights(prior_map.detach(), self.config.outline_threshold))

    def _prior_disparity(self, image: Tensor, patches: int | None = None) -> Tensor:
        return _run_prior(self.prior, image, self.config.prior_input_scaling, patches)

    def _prior_depth(self, image: Tensor, patches: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """At the prior's own size: normalized depth, and the two results of `disparity_range`."""
        raw, sky = self._prior_disparity(image, patches), None
        if self.has_true_zero and not has_true_zero(self.prior.config):
            reference = _run_prior(self.reference_prior, image, "imagenet", patches)
            sky = find_sky(raw, reference)
            raw = _keep_overflow(remove_shift(raw, reference), raw)
        disparity, floor = disparity_range(raw, self.has_true_zero, self._noise)
        depth = _keep_overflow(normalized_depth(disparity, floor, self._noise), raw)
        return depth, disparity if sky is None else disparity.masked_fill(sky, 0), floor

    @property
    def _noise(self) -> float:
        return self.config.prior_noise if has_true_zero(self.prior.config) else 0.0

    def _empty_prompt(self, device: torch.device) -> Tensor:
        values, prompt = self._prompt
        if values is not self.config.empty_prompt or prompt.device != device:
            prompt = torch.tensor(self.config.empty_prompt, device=device)
            if not torch.compiler.is_exporting():
                self._prompt = self.config.empty_prompt, prompt
        return prompt

    # Running the stages on a list of images.

    def resolution(self, requested: int | None) -> int | None:
        """The processing resolution that a call gets."""
        return self.config.default_processing_resolution if requested is None else requested

    def _prepare(self, image: Any, resolution: int | None, method: str) -> tuple[list[Tensor], list[Size]]:
        """Each image as 3xHxW uint8 at its processing size, and its own upright size."""
        _require_choice("resample_method", method, list(_RESAMPLE_MODES))
        pixels, sizes = [], []
        for photo in map(_read_image, _unbatch(image)):
            sizes.append((photo.height, photo.width))
            size = processing_size(sizes[-1], self.resolution(resolution))
            pixels.append(self.image_processor.resample(photo, size, method, self._execution_device))
        return pixels, sizes

    @torch.no_grad()
    def predict_prepared(
        self,
        pixels: list[Tensor],
        batch_size: int = 1,
        pad: bool = True,
        ensemble_size: int = 1,
        output_disparity: bool = False,
        fast: bool = False,
    ) -> list[Tensor]:
        """The 1xHxW depth of each 3xHxW uint8 image, which is already at its processing size.

        An ensemble adds its standard deviation as a second channel, and `output_disparity` adds disparity as the last.
        """
        if min(len(pixels), batch_size, ensemble_size) < 1:
            raise InputError("The number of images, `batch_size` and `ensemble_size` must each be at least 1.")
        if ensemble_size > 1 and not pad:
            raise InputError("An ensemble needs `pad=True`, since stretched views would not line up.")
        one_view = partial(self.run, pad=pad, output_disparity=output_disparity, fast=fast)
        network = partial(merge_views, one_view, count=ensemble_size) if ensemble_size > 1 else one_view
        return self._in_batches(network, pixels, batch_size)

    def _in_batches(self, network: Callable[[Tensor], Tensor], images: list[Tensor], batch_size: int) -> list[Tensor]:
        """Run images of equal size together, and return their maps in the order given."""
        groups = defaultdict(list)
        for index, pixels in enumerate(images):
            groups[pixels.shape].append(index)
        batches = [group[i : i + batch_size] for group in groups.values() for i in range(0, len(group), batch_size)]
        maps: dict[int, Tensor] = {}
        for indices in self.progress_bar(batches) if len(batches) > 1 else batches:
            batch = torch.stack([images[index] for index in indices]).to(self._execution_device)
            maps.update(zip(indices, network(batch / 255 * 2 - 1), strict=True))
        self.maybe_free_model_hooks()
        return [maps[index] for index in range(len(images))]

    def run(self, image: Tensor, pad: bool = True, output_disparity: bool = False, fast: bool = False) -> Tensor:
        """All the stages on one batch, checked for overflow."""
        stages: Callable[..., Tensor] = self.depth_and_disparity if output_disparity else self.depth
        stages, options = (self.fast_depth_and_disparity, {}) if fast else (stages, {"pad": pad})
        maps = self._finite(partial(self.runner, stages) if self.runner else stages, image, **options)
        return maps if output_disparity else maps[:, :1]

    def _finite(self, stage: Callable[..., Tensor], image: Tensor, **options: Any) -> Tensor:
        """Run `stage`. While its result is not finite, cast one more float16 network to float32 and run it again."""
        with ExitStack() as stack:
            if image.is_cuda:  # A retry replaces weights, which no other thread may be reading.
                stack.enter_context(_ONE_PASS)
            while not (result := stage(image, **options)).isfinite().all():
                # The VAE is the likeliest to overflow, since raw disparity reaches the hundreds.
                networks = [self.vae, *self.components.values()]
                network = next((network for network in networks if network.dtype == torch.float16), None)
                if network is None:
                    raise InputError("The prediction is not finite. Check that the weights are intact.")
                stack.callback(network.half)
                network.float()
            return result

    @property
    def components(self) -> dict[str, Any]:
        """The networks that this pipeline has."""
        return {name: network for name, network in super().components.items() if network is not None}

    @property
    def _execution_device(self) -> torch.device:
        # diffusers searches every layer for offloading hooks, which takes as long as a small model's pass on a GPU.
        weight = next(self.unet.parameters())
        return weight.device if weight.is_cuda else super()._execution_device

    # Loading and saving.

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | PathLike[str], **kwargs: Any) -> "ApDepthPipeline":
        """Open a saved pipeline with this class, without running the code that was saved with it."""
        with _LOADING:
            return super().from_pretrained(pretrained_model_name_or_path, **kwargs)

    @classmethod
    def _dict_from_json_file(cls, json_file: str | Path) -> dict[str, Any]:
        index = super()._dict_from_json_file(json_file)
        if index.get("_overrides") and cls is ApDepthPipeline:
            raise InputError(f"This model needs its own class. Use {index['_class_name'][-1]}.from_pretrained.")
        return index | {"_class_name": cls.__name__}  # Otherwise diffusers takes the class from the saved pipeline.py.

    def _check_parts(self) -> None:
        config = self.config
        if config.format_version > FORMAT_VERSION:
            raise InputError(f"The checkpoint has format {config.format_version}. Upgrade apdepth to open it.")
        _require_choice("prior_input_scaling", config.prior_input_scaling, ["signed", "imagenet"])
        _require_choice("prior_output_scaling", config.prior_output_scaling, ["none", "depth"])
        _require_choice("prediction_type", config.prediction_type, ["sample", "residual"])
        if config.empty_prompt is None:
            raise InputError("The unet needs an `empty_prompt`. `apdepth.load` computes it from the text_encoder.")
        if self.prior.config.depth_estimation_type != "relative":
            raise InputError("The prior predicts metric depth. Pass a relative-depth Depth Anything V2 model.")
        if config.prior_output_scaling == "none" and config.prior_size != size_name(self.prior.config):
            raise InputError(
                f"This unet was trained on the raw output of the {config.prior_size} prior, and the "
                f"{size_name(self.prior.config)} prior has another scale. Pass the {config.prior_size} one as `prior`."
            )

    def save_pretrained(self, save_directory: str | Path, **kwargs: Any) -> None:
        """Write a folder that `DiffusionPipeline` and `AutoModelForDepthEstimation` open without apdepth."""
        if any(getattr(network, "peft_config", None) for network in (self.unet, self.prior)):
            raise InputError("A LoRA would not reload. Call `fuse_lora()` and `unload_lora_weights()` first.")
        if self.replaced_methods() and type(self).__module__ != __name__:
            warnings.warn(f"{type(self).__name__}'s code is not saved. Open the folder with that class.", stacklevel=2)
        with _staged(Path(save_directory)) as scratch:
            super().save_pretrained(str(scratch), **kwargs)

    def save_config(self, save_directory: str | Path, **kwargs: Any) -> None:
        """diffusers calls this after it has saved the networks, and before it uploads them."""
        folder = Path(save_directory)
        super().save_config(folder, **kwargs)
        shutil.copyfile(__file__, folder / "pipeline.py")
        for name, config in _TRANSFORMERS_CONFIGS.items():
            (folder / name).write_text(json.dumps(config, indent=2) + "\n")
        forget_origin(folder)

    @classmethod
    def replaced_methods(cls) -> list[str]:
        """The methods that a user's subclass replaces. A model that has any must be opened with that subclass."""
        added = [item for one in cls.__mro__ if one not in ApDepthPipeline.__mro__ for item in vars(one).items()]
        return sorted({name for name, value in added if hasattr(value, "__get__")} & {*dir(ApDepthPipeline)})

    def to_json_string(self) -> str:
        index = json.loads(super().to_json_string(), object_hook=_without_origin)
        index["_class_name"] = ["pipeline", "ApDepthPipeline"]
        if replaced := self.replaced_methods():
            index |= {"_class_name": ["pipeline", type(self).__name__], "_overrides": replaced}
        entries = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in index.items())
        return "{\n" + ",\n".join(entries) + "\n}\n"  # One line for each key, or the prompt would take thousands.

    def __repr__(self) -> str:
        shown = {key: value for key, value in self.config.items() if key != "empty_prompt"}
        return f"{type(self).__name__} {json.dumps(shown, indent=2, default=str)}"

    # LoRA. Its file records the digests of its base model, and loads on no other.

    def load_lora_weights(
        self, pretrained_model_name_or_path_or_dict: Any, adapter_name: str | None = None, **kwargs: Any
    ) -> None:
        """Load a LoRA into the U-Net, the prior or both, and make it the active one. Do this before any offloading."""
        source = pretrained_model_name_or_path_or_dict
        weights, alphas, metadata = self.lora_state_dict(source, return_lora_metadata=True, **kwargs)
        digests, prior_factors, unet_factors = (_under(name, weights) for name in (DIGEST_PREFIX, "prior", "unet"))
        is_paired = sum("lora_A.weight" in key for key in weights) == sum("lora_B.weight" in key for key in weights)
        if len(digests) + len(prior_factors) + len(unet_factors) < len(weights) or not is_paired:
            raise InputError("This is not a complete LoRA for a unet or a prior. Pass what `save_lora_weights` wrote.")
        for part, digest in digests.items():
            if part not in self.components or not has_digest(self.components[part], digest):
                raise InputError(f"This LoRA was trained with another {part}. Load it on the model it started from.")
        # LoRAs of format 1 have no digests. Of their base models, only the bundled ones have changed since.
        if not digests and self.config.format_version > 1 and self.config.prior_output_scaling == "depth":
            raise InputError("This LoRA is from 0.2 or earlier. Load it on mini-0.2, or run `apdepth upgrade` on it.")
        taken = {name for names in self.get_list_adapters().values() for name in names}
        name = adapter_name or min({f"default_{number}" for number in range(len(taken) + 1)} - taken)
        if unet_factors:
            self.load_lora_into_unet(weights, alphas, self.unet, name, metadata=metadata)
        if prior_factors:
            peft = import_module("peft")  # diffusers would warn about an import statement where peft is absent.
            ranks = {key.split(".lora_A.")[0]: len(one) for key, one in prior_factors.items() if ".lora_A." in key}
            settings = _under("prior", metadata or {}) or {"rank_pattern": ranks, "alpha_pattern": ranks}
            self.prior.add_adapter(peft.LoraConfig(**settings | {"target_modules": list(ranks)}), name)
            peft.set_peft_model_state_dict(self.prior, prior_factors, name)
        self.set_adapters(name)

    def save_lora_weights(
        self,
        save_directory: str | Path,
        unet_lora_layers: Mapping[str, Tensor] | None = None,
        prior_lora_layers: Mapping[str, Tensor] | None = None,
        unet_lora_adapter_metadata: dict[str, Any] | None = None,
        prior_lora_adapter_metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Save a LoRA that was trained on this pipeline. It must not be fused."""
        digests = {part: weights_digest(network) for part, network in self.components.items()}
        layers = {"unet": unet_lora_layers or {}, "prior": prior_lora_layers or {}, DIGEST_PREFIX: digests}
        metadata = {"unet": unet_lora_adapter_metadata, "prior": prior_lora_adapter_metadata}
        metadata = {part: _without_origin(settings) for part, settings in metadata.items() if settings}
        with _staged(Path(save_directory)) as scratch:
            self._save_lora_weights(scratch, layers, metadata, **kwargs)

    def fuse_lora(self, components: Sequence[str] = ("unet", "prior"), **kwargs: Any) -> None:
        super().fuse_lora(list(components), **kwargs)

    def unfuse_lora(self, components: Sequence[str] = ("unet", "prior"), **kwargs: Any) -> None:
        super().unfuse_lora(list(components), **kwargs)


class ApDepthImageProcessor:
    """Brings images to the processing size, and maps back. Its picture methods are called as Marigold's are."""

    @staticmethod
    def resample(photo: Image.Image, size: Size, method: str, device: torch.device | None = None) -> Tensor:
        """An RGB image as 3xHxW uint8 at `size`. It is resized, and stays, on `device` if that is a CUDA one."""
        on_cuda = device is not None and device.type == "cuda"
        if not on_cuda and photo.width * photo.height > 4_000_000:  # Pillow has the same filters, and is quicker.
            photo = photo.resize(size[::-1], Image.Resampling[method.upper()])
        pixels = torch.from_numpy(np.array(photo))
        pixels = (pixels.to(device) if on_cuda else pixels).permute(2, 0, 1)
        if pixels.shape[1:] == size:
            return pixels.contiguous()
        # One band at a time keeps a large photo's float copy small. The weights were trained on rounded pixels.
        bands = (resize(band[None, None].float(), size, method) for band in pixels)
        return torch.cat([band[0].round().clamp(0, 255).byte() for band in bands])

    @staticmethod
    def postprocess(depth: Tensor, size: Size, method: str) -> Tensor:
        """Bring CxHxW maps to `size`, within [0, 1]."""
        return resize(depth[None], size, method)[0].clamp(0, 1)

    @staticmethod
    def postprocess_disparity(disparity: Tensor, size: Size, method: str = "bilinear") -> Tensor:
        """Bring 1xHxW disparity to `size`, with the sky at exactly 0."""
        return mark_sky(resize(disparity[None], size, method)[0])

    @staticmethod
    def visualize_depth(
        depth: Any, val_min: float = 0.0, val_max: float = 1.0, color_map: str = "Spectral"
    ) -> list[Image.Image]:
        """Color each map of a prediction with a matplotlib color map. In `Spectral`, near is red."""
        maps = _scaled_maps(depth, val_min, val_max)
        return [Image.fromarray(MarigoldImageProcessor.colormap(values, color_map, bytes=True)) for values in maps]

    @staticmethod
    def export_depth_to_16bit_png(depth: Any, val_min: float = 0.0, val_max: float = 1.0) -> list[Image.Image]:
        """Each map of a prediction as a 16-bit image: 0 is near and 65535 is far. Values past the range are clipped."""
        maps = _scaled_maps(depth, val_min, val_max)
        return [Image.fromarray((values.clip(0, 1) * 65535).astype(np.uint16)) for values in maps]


class ApDepthConfig(PreTrainedConfig):
    model_type = "apdepth"
    depth_estimation_type: str = "relative"


class ApDepthForDepthEstimation(PreTrainedModel):
    """A saved pipeline as a transformers model, with Depth Anything's interface."""

    config_class = ApDepthConfig
    main_input_name = "pixel_values"
    _supports_sdpa = True

    def __init__(self, config: ApDepthConfig, pipeline: ApDepthPipeline) -> None:
        super().__init__(config)
        self.pipeline = pipeline
        for name, network in pipeline.components.items():
            self.add_module(name, network)
        self.post_init()

    def init_weights(self) -> None:
        """The pipeline's networks already have their weights."""

    def forward(self, pixel_values: Tensor, labels: Tensor | None = None, return_dict: bool | None = None) -> Any:
        """Give `predicted_depth`, which is Bxhxw disparity at the processing size: larger is nearer.

        Args:
            pixel_values: Bx3xHxW in [-1, 1].
            labels: The true depth of the same views, BxHxW at any resolution and in any unit. Pixels that are 0, NaN
                or infinite are unknown. With labels the output has a `loss`: the mean absolute error of disparity,
                after each map is divided by its mean. A pipeline with no true zero compares depth instead, after
                removing each map's scale and shift.
        """
        size = processing_size(_size(pixel_values), self.pipeline.resolution(None))
        pixels = resize((pixel_values.float() + 1) * 127.5, size).round()  # The pipeline also rounds to 8 bits.
        maps = self.pipeline.run(pixels / 255 * 2 - 1, output_disparity=True)
        output = DepthEstimatorOutput(None if labels is None else self._loss(maps, labels), maps[:, 1])
        return output.to_tuple() if return_dict is False else output

    def _loss(self, maps: Tensor, labels: Tensor) -> Tensor:
        depth, disparity = resize(maps, _size(labels)).flatten(2).unbind(1)
        labels = labels.to(maps).reshape_as(depth)
        known = labels.isfinite() & (labels > 0)
        labels, weights = labels.where(known, 1), known / known.sum(1, keepdim=True).clamp_min(1)
        pair = torch.stack([disparity, 1 / labels] if self.pipeline.has_true_zero else [depth, labels])
        if not self.pipeline.has_true_zero:
            pair = pair - (weights * pair).sum(-1, keepdim=True)
        predicted, target = pair / (weights * pair.abs()).sum(-1, keepdim=True).clamp_min(1e-6)
        return (weights * (predicted - target).abs()).sum(1).mean()

    @classmethod
    def from_pretrained(cls, location: str | PathLike[str], config: ApDepthConfig | None = None, **options: Any) -> Any:
        """Takes the Hub's options, `dtype`, and a `device_map` that names one device."""
        if unmet := [name for name in ("quantization_config", "output_loading_info", "subfolder") if options.get(name)]:
            raise InputError(f"This model does not support `{unmet[0]}`.")
        names = ("revision", "token", "cache_dir", "local_files_only", "force_download", "proxies", "variant")
        hub = {name: options[name] for name in names if name in options}
        dtype = options.get("dtype") or options.get("torch_dtype") or "auto"
        if isinstance(dtype, str):
            dtype = getattr(torch, "float32" if dtype == "auto" else dtype)
        with _LOADING:
            model = cls(config or ApDepthConfig(), ApDepthPipeline.from_pretrained(location, dtype=dtype, **hub))
        device = options.get("device_map")
        if device == "auto":
            device = torch.accelerator.current_accelerator(check_available=True)
        return model.to(device[""] if isinstance(device, dict) else device).eval()

    def save_pretrained(self, save_directory: str | PathLike[str], **options: Any) -> None:
        self.pipeline.save_pretrained(str(save_directory), push_to_hub=options.get("push_to_hub", False))


# Images and sizes.

_RESAMPLE_MODES = {"bilinear": "bilinear", "bicubic": "bicubic", "nearest": "nearest-exact"}
NATIVE_PIXELS = 1280 * 1024
"""When neither the call nor the checkpoint names a resolution, larger images are reduced to this many pixels."""


def _unbatch(images: Any) -> list[Any]:
    """List the images of any accepted input, with channels last."""
    if isinstance(images, list | tuple):
        return [single for item in images for single in _unbatch(item)]
    if isinstance(images, Tensor):
        tensor = images.float() if images.is_floating_point() else images
        images = (tensor.movedim(-3, -1) if tensor.ndim > 2 else tensor).numpy(force=True)
    return list(images) if isinstance(images, np.ndarray) and images.ndim == 4 else [images]


def _read_image(source: Any) -> Image.Image:
    """A path, a URL, a PIL image or an HxW[xC] array as upright 8-bit RGB."""
    if __package__ == "apdepth.mono":  # The package's reader knows more formats than a saved copy of this file does.
        return import_module("apdepth.io.images").read_image(source)
    if isinstance(source, np.ndarray):
        white = 1 if source.dtype.kind in "fb" else 65535 if source.dtype.name == "uint16" else 255
        if not -0.002 <= float(source.min()) <= float(source.max()) <= white + 0.002:
            raise InputError(f"A {source.dtype.name} image must lie in 0..{white}, with no NaN.")
        pixels = np.multiply(source, 255 / white, dtype=np.float32).round().clip(0, 255).astype(np.uint8)
        image, is_16_bit = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels), white == 65535
    else:
        source = Image.open(source) if isinstance(source, str | PathLike) and "://" not in str(source) else source
        tags = getattr(source, "tag_v2", {})
        if tags.get(Tag.PlanarConfiguration) == 2 and np.max(tags[Tag.BitsPerSample]) > 8:
            raise InputError("Pillow would read this TIFF garbled. Pass it as an array.")
        is_16_bit = bool(re.search(r"RGBA?;16[BLN]|'RGB', 65535", str(getattr(source, "tile", ""))))
        image = load_image(source, convert_method=lambda image: image)  # This applies the EXIF orientation.
    if image.mode.startswith(("I", "F")):  # Converting these to RGB would clip them at 255.
        return _read_image(np.asarray(image, np.float32 if image.mode == "F" else np.uint16))
    pixels = np.array(image.convert("RGBA"))
    if is_16_bit and 0 < pixels[..., :3].max() <= 16:
        raise InputError("This 16-bit image would be nearly black. Pass it as an array, divided by its white level.")
    pixels[pixels[..., 3] == 0] = 255  # Editors leave arbitrary colors under fully transparent pixels.
    return Image.fromarray(pixels).convert("RGB")


def _scaled_maps(maps: Any, low: float, high: float) -> list[np.ndarray]:
    """Each map of a prediction as HxW float32, in which `low` becomes 0 and `high` becomes 1."""
    arrays = [np.asarray(values, np.float32) for values in _unbatch(maps)]
    if not low < high or any(np.isnan(values).any() for values in arrays):
        raise InputError("A picture needs `val_min` below `val_max`, and a map without NaN.")
    return [(values.reshape(values.shape[:2]) - float(low)) / float(high - low) for values in arrays]


def processing_size(size: Size, resolution: int | None) -> Size:
    """The (height, width) at which the networks see an image. `resolution` is the longer side; 0 keeps the size."""
    longer, pixels = max(size), math.prod(size)
    if resolution is None:
        resolution = min(longer, math.isqrt(longer**2 * NATIVE_PIXELS // pixels))
    height, width = (max(1, side * (resolution or longer) // longer) for side in size)
    if resolution < 0 or height * width > 32_000_000:
        raise InputError(f"The processing resolution {resolution} is negative, or past the limit of 32 megapixels.")
    return height, width


def round_up(length: int, multiple: int) -> int:
    return (length + multiple - 1) // multiple * multiple


def resize(maps: Tensor, size: Size, method: str = "bilinear") -> Tensor:
    """Resample BxCxHxW floats, with antialiasing and pixel centers at half integers."""
    if torch.compiler.is_exporting():  # The shortcuts below would tie the graph to the sizes that it was traced at.
        return interpolate(maps, size, mode=method, antialias=True)
    if maps.shape[-2:] == size:
        return maps
    # Upsampling needs no antialiasing, and the plain bilinear kernel is the faster one.
    upsampling = method == "bilinear" and size[0] >= maps.shape[-2] and size[1] >= maps.shape[-1]
    antialias = method != "nearest" and not upsampling
    if antialias and size[1] == 1:  # torch repeats the first row when it antialiases down to one column.
        return interpolate(maps, (size[0], 2), mode=method, antialias=True).mean(-1, keepdim=True)
    return interpolate(maps, size, mode=_RESAMPLE_MODES[method], antialias=antialias)


def _size(maps: Tensor) -> Size:
    return maps.shape[-2], maps.shape[-1]


def _stack(maps: list[Tensor], output_type: str) -> Maps:
    if len({values.shape for values in maps}) > 1:
        return maps if output_type == "pt" else [values.movedim(0, -1).cpu().numpy() for values in maps]
    stacked = torch.stack(maps)
    return stacked if output_type == "pt" else stacked.movedim(1, -1).cpu().numpy()


def _require_choice(name: str, value: object, choices: list[str]) -> None:
    if value not in choices:
        raise InputError(f"`{name}` must be one of {choices}, not {value!r}.")


def _keep_overflow(bounded: Tensor, source: Tensor) -> Tensor:
    """`bounded`, with NaN where its `source` is not finite. Clamping alone would hide an infinity."""
    return bounded + 0 * source


# Running the prior.

PRIOR_SIZES = {384: "small", 768: "base", 1024: "large", 1536: "giant"}
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def has_true_zero(prior_config: Any) -> bool:
    """Whether the prior's disparity is 0 at infinity, as ours is, and not shifted, as Depth Anything's is."""
    return getattr(prior_config, "true_zero_disparity", False)


def size_name(prior_config: Any) -> str:
    width = prior_config.backbone_config.hidden_size
    return PRIOR_SIZES.get(width, f"width-{width}")


def _run_prior(prior: DepthAnythingForDepthEstimation, image: Tensor, scaling: str, patches: int | None) -> Tensor:
    use_original_positions(prior)
    pixels = prior_input(image.float(), scaling, prior.config, patches)
    return prior(pixels.to(prior.dtype)).predicted_depth[:, None].float()


def patch_grid(size: Size, prior_config: Any, patches: int | None = None) -> Size:
    """Rows and columns that keep an image's shape and make about `patches`, by default the prior's training number.

    With `input_by_shorter_side`, as in Depth Anything, the largest square in the image has that default number.
    A panorama gets no more patches than an image of 4:1.
    """
    area = torch.sym_float(size[0] * size[1])  # The sym_ functions also take the free sizes of an export.
    if patches is None:
        native = (prior_config.backbone_config.image_size // prior_config.patch_size) ** 2
        patches = getattr(prior_config, "input_patches", native)
        if getattr(prior_config, "input_by_shorter_side", False):
            area = torch.sym_max(torch.sym_float(torch.sym_min(*size)) ** 2, area / 4)
    scale = (patches / area) ** 0.5
    rows, columns = (torch.sym_min(torch.sym_max(math.floor(side * scale + 0.5), 1), patches) for side in size)
    return rows, columns


def prior_input(image: Tensor, scaling: str, prior_config: Any, patches: int | None = None) -> Tensor:
    """Scale and resize Bx3xHxW images in [-1, 1] for the prior."""
    patch, size = prior_config.patch_size, _size(image)
    if scaling == "signed":
        return interpolate(image, [round_up(side, patch) for side in size], mode="bilinear", align_corners=True)
    rows, columns = patch_grid(size, prior_config, patches)
    colors = (resize(image, (rows * patch, columns * patch)) / 2 + 0.5).unbind(1)
    statistics = zip(colors, _IMAGENET_MEAN, _IMAGENET_STD, strict=True)
    return torch.stack([(color - mean) / std for color, mean, std in statistics], 1)


def prior_output(values: Tensor, size: Size, input_scaling: str) -> Tensor:
    """Undo the resizing of `prior_input` on a Bx1xhxw map."""
    if input_scaling == "signed":
        return interpolate(values, size, mode="bilinear", align_corners=True)
    return resize(values, size)


def use_original_positions(prior: Any) -> None:
    """Resample the position table as the original DINOv2 does, with a 0.1 offset that transformers leaves out."""
    embeddings = prior.backbone.embeddings
    if "interpolate_pos_encoding" not in vars(embeddings):
        embeddings.interpolate_pos_encoding = partial(_position_table, embeddings)


def _position_table(module: Any, _tokens: Tensor, height: int, width: int) -> Tensor:
    table = module.position_embeddings
    side = math.isqrt(table.shape[1] - 1)
    rows, columns = (_cubic_weights(side, length // module.patch_size, table.device) for length in (height, width))
    # The original leaves the table alone at its own size. A tensor keeps that choice in an exported graph.
    is_native = (rows.sum().round() == side) & (columns.sum().round() == side)
    rows, columns = (
        torch.where(is_native, torch.eye(weights.shape[0], side, device=table.device), weights)
        for weights in (rows, columns)
    )
    with torch.autocast(table.device.type, enabled=False):
        patches = columns @ (rows @ table[0, 1:].float().reshape(side, -1)).unflatten(1, (side, -1))
    return torch.cat([table[:, :1], patches.flatten(0, 1)[None].to(table.dtype)], 1)


def _cubic_weights(side: int, count: int, device: torch.device) -> Tensor:
    """count x side: torch's bicubic resampling as a matrix, which unlike its `scale_factor` can be exported."""
    centers = torch.arange(count, device=device) + 0.5
    taps = torch.arange(-2, side + 2, device=device)
    distance = ((centers * side / (centers[-1:] + 0.6) - 0.5)[:, None] - taps).abs()
    inner = (1.25 * distance - 2.25) * distance * distance + 1
    outer = -0.75 * (distance - 1) * (distance.clamp_max(2) - 2) ** 2
    repeated_edges = taps.clamp(0, side - 1)[:, None] == torch.arange(side, device=device)
    return torch.where(distance < 1, inner, outer) @ repeated_edges.float()


# From the prior's disparity to normalized depth, and back. The paper's model skips this, and encodes raw disparity.

SKY_RATIO = 25
"""What is this many times farther than the nearest surface does not affect the range of normalized depth."""
SKY_DISPARITY = 0.01
"""A prior cannot tell a smaller fraction of the nearest surface's disparity from 0."""
ASSUMED_RATIO = 4
"""Farthest over nearest depth, where the prior's disparity has an unknown shift and there is no reference prior."""


def disparity_range(disparity: Tensor, true_zero: bool, noise: float = 0.0) -> tuple[Tensor, Tensor]:
    """Bx1xHxW disparity divided by the nearest surface's, and the Bx1x1x1 floor at which normalized depth ends.

    The far end is at most twice as far as the background, so that sky cannot flatten the scene.
    `true_zero` and `noise` are the pipeline's `has_true_zero` and `prior_noise`.
    """
    ranked = disparity[..., ::3, ::3].flatten(1).sort().values
    last = ranked.shape[1] - 1
    margin = last // 1000
    lowest, highest = ranked[:, margin, None], ranked[:, last - margin, None]
    shift = torch.zeros_like(lowest) if true_zero else (highest - lowest) / (ASSUMED_RATIO - 1) - lowest
    nearest = (highest + shift).clamp_min(1e-30)
    ranked = (ranked + shift) / nearest

    sky_count = (ranked < 1 / SKY_RATIO).sum(1, keepdim=True).clamp_max(last)
    ranked = _allow_for_noise(ranked, noise)
    background = ranked.gather(1, sky_count + (last - sky_count) // 10)
    floor = torch.maximum(ranked[:, margin, None], background / 2)
    floor = floor.clamp(_allow_for_noise(1 / SKY_RATIO, noise) / 2, 0.999)
    return (disparity + shift[..., None, None]) / nearest[..., None, None], floor[..., None, None]


def normalized_depth(disparity: Tensor, floor: Tensor, noise: float = 0.0) -> Tensor:
    """Depth in [-1, 1] from the results of `disparity_range`."""
    depth = 1 / _allow_for_noise(disparity, noise).clamp_max(1).clamp_min(floor)
    return 2 * (depth - 1) / (1 / floor - 1) - 1


def restore_disparity(depth: Tensor, prior: Tensor, floor: Tensor, noise: float, only_edges: bool = False) -> Tensor:
    """Undo the normalization of Bx1xHxW `depth` in [0, 1]. `prior` and `floor` are the results of `disparity_range`.

    Where the normalization clamped depth, the values come from the prior and the edges from `depth`. If the U-Net
    changes `only_edges`, nothing may come nearer than the prior's surfaces around it.
    """
    size, far_end = _size(depth), _undo_noise_allowance(floor, noise)
    disparity = _undo_noise_allowance(1 / (1 + depth * (1 / floor - 1)), noise)

    # The prior is blurred beside a nearer object, so the background is read a little farther from the edge.
    front, back = _largest_nearby(prior), -_largest_nearby(-prior)
    step = (front + back - 2 * prior).abs()  # This is 0 on a slope.
    background = torch.lerp(prior, back, (step / far_end).clamp(0, 1))
    beyond = resize((background / far_end).clamp(0, 1), size)

    # A pixel belongs to the background if it lies much closer to the far end than that nearer object does.
    gap = ((1 - far_end / front.clamp_min(far_end)) / (1 - far_end)).clamp_min(0.2)
    in_background = (2 - 6 * (1 - depth) / resize(gap, size)).clamp(0, 1)
    in_background = torch.maximum(in_background, resize((front < far_end).float(), size))
    disparity = disparity * (resize(prior.clamp_min(1), size) + in_background * (beyond - 1))
    if not only_edges:
        return disparity
    # In a deep scene, a slight overshoot in depth would be a spike toward the camera.
    return torch.minimum(disparity, 1.05 * resize(front.clamp_min(far_end), size))


def _largest_nearby(maps: Tensor) -> Tensor:
    """The maximum over 7x7 pixels, which is the width of a prior's blurred edge."""
    return max_pool2d(max_pool2d(maps, (1, 7), 1, (0, 3)), (7, 1), 1, (3, 0))


def _allow_for_noise(disparity: Any, noise: float) -> Any:
    """The inverse of the expected depth, scaled so that 1 stays 1.

    To second order, the mean of 1 / (d + error) is (1 + noise² / d²) / d.
    """
    return disparity * (1 + noise**2) / (1 + noise**2 / (disparity**2 + 1e-12)) if noise else disparity


def _undo_noise_allowance(biased: Tensor, noise: float) -> Tensor:
    """The inverse of `_allow_for_noise`, by Newton's method on its cubic."""
    if not noise:
        return biased
    target = biased / (1 + noise**2)
    root = target + noise / 2  # Never below the solution.
    for _ in range(3):
        root = root - ((root - target) * root * root - target * noise**2) / (root * (3 * root - 2 * target))
    return root


def mark_sky(disparity: Tensor) -> Tensor:
    return disparity * (disparity >= SKY_DISPARITY)


def log_depth(depth: Tensor) -> Tensor:
    """The logarithm of the distance that normalized depth stands for, so that a step counts by its ratio."""
    return (depth + 1.1).clamp_min(0.05).log()  # The camera is at -1.1 if the farthest point is 21 times as far.


def edge_weights(prior_map: Tensor, threshold: float) -> Tensor:
    """For Bx1xHxW depth in [-1, 1]: 0 on smooth surfaces, rising to 1 within about 6 pixels of an edge or a crease.

    An edge's strength is the difference between log depth and its mean over 10x10 pixels, which is 0 on a slope.
    """
    height, width = prior_map.shape[-2:]
    level = resize(log_depth(prior_map), ((height + 1) // 2, (width + 1) // 2))
    strength = (level - avg_pool2d(level, 5, 1, 2, count_include_pad=False)).abs()
    weights = (max_pool2d(strength, 5, 1, 2) / threshold - 1).clamp(0, 1)
    return resize(avg_pool2d(weights, 3, 1, 1, count_include_pad=False), (height, width))


# Finding the unknown shift of Depth Anything's disparity, with a reference prior that has none.

_GRID = (64, 64)


def remove_shift(disparity: Tensor, reference: Tensor) -> Tensor:
    """Shift Bx1xHxW `disparity`, per image, so that 0 is infinitely far, as it is in the Bx1xhxw `reference`.

    Only that one number comes from the reference. Neither map's scale matters.
    """
    is_cut_off = disparity == 0  # The prior's last ReLU has clipped these.
    values, reference, cut_off = (resize(maps, _GRID).flatten(1) for maps in (disparity, reference, is_cut_off.float()))
    level = values.mean(1, keepdim=True)
    unit = (values - level).abs().amax(1, keepdim=True).clamp_min(1e-30)
    reference = reference.clamp_min(0) / reference.amax(1, keepdim=True).clamp_min(1e-30)
    # Depth Anything puts the sky at 0 whatever its shift, so the sky lies off the line.
    usable = (reference > 1 / SKY_RATIO) & (cut_off < 0.01)
    zero = level + unit * _line_zero((values - level) / unit, reference, usable.float())

    # At most 1% of the surfaces may end up beyond infinity.
    samples = disparity[..., ::3, ::3].flatten(1)
    ranked = torch.where(samples == 0, samples.amax(1, keepdim=True), samples).sort().values
    zero = torch.minimum(zero, ranked[:, ranked.shape[1] // 100, None])
    return (disparity - zero[..., None, None]).clamp_min(0)


def find_sky(disparity: Tensor, reference: Tensor) -> Tensor:
    """Where `disparity` is 0, in the images whose `reference` takes most of that for sky and not for a far wall."""
    is_cut_off = disparity == 0
    cut_off, reference = (resize(maps, _GRID).flatten(1) for maps in (is_cut_off.float(), reference))
    is_far = reference <= reference.amax(1, keepdim=True) / SKY_RATIO
    is_sky = (cut_off * is_far).sum(1) > cut_off.sum(1) / 2
    return is_cut_off & is_sky[:, None, None, None]


def _line_zero(values: Tensor, reference: Tensor, usable: Tensor) -> Tensor:
    """The intercept of a line from BxN `reference` in [0, 1] to standardized `values`, by reweighted least squares."""

    def mean(samples: Tensor) -> Tensor:
        return (weights * samples).sum(1, keepdim=True) / weights.sum(1, keepdim=True)

    tolerance = 0.2 * (reference + 0.1)  # How far off the reference may be.
    weights = usable + 1e-6
    trust = weights / tolerance**2
    for _ in range(8):
        center, reference_center = mean(values), mean(reference)
        offsets, reference_offsets = values - center, reference - reference_center
        spread = mean(offsets**2).sqrt().clamp_min(1e-3)
        reference_spread = mean(reference_offsets**2).sqrt().clamp_min(5e-3)
        correlation = mean(offsets * reference_offsets) / (spread * reference_spread)
        # Maps that hardly agree still get about the reference's ratio of far to near, and never a negative slope.
        slope = correlation.clamp_min(0.8) * spread / reference_spread
        misfit = (offsets / slope - reference_offsets) / tolerance
        weights = trust / (1 + misfit**2) ** 2  # Geman and McClure's weights, which ignore outliers.
    return center - slope * reference_center


# Ensembles. The model is deterministic, so its uncertainty comes from mirrored and stretched views of the image.


def merge_views(predict: Callable[[Tensor], Tensor], images: Tensor, count: int) -> Tensor:
    """Bx2xHxW: the mean of `count` aligned predictions, and their standard deviation.

    If `predict` gives disparity as a second channel, its mean follows as a third.

    Every second view is mirrored. Each later pair is stretched along one axis and squeezed along the other, which also
    moves the patches of a prior that resizes its input.
    """
    height, width = images.shape[-2:]
    views = [predict(images)]
    for index in range(1, count):
        stretch = math.exp(0.2 * math.sin(2.4 * (index // 2)))
        axes = [-1] if index % 2 else []
        view = resize(images, (math.ceil(height * stretch), math.ceil(width / stretch))).flip(axes)
        views.append(resize(predict(view).flip(axes), (height, width)))
    first = views[0][:, :1]
    depths = [torch.stack([align(*pair) for pair in zip(view[:, :1], first, strict=True)]) for view in views[1:]]
    spread, mean = torch.std_mean(torch.stack([first, *depths]), 0)
    merged = torch.cat([mean, spread], 1).clamp(0, 1)
    if views[0].shape[1] == 1:
        return merged
    # Disparities are aligned by scale alone, which keeps the zero. What most views take for sky is sky.
    disparities = torch.stack(views)[:, :, 1:]
    totals, surface_votes = disparities.sum((-2, -1), keepdim=True), (disparities > 0).sum(0)
    mean = (disparities * (totals[0] / totals.clamp_min(1e-6))).sum(0) / surface_votes.clamp_min(1)
    return torch.cat([merged, mark_sky(mean * (2 * surface_votes >= count))], 1)


def align(depth: Tensor, reference: Tensor) -> Tensor:
    """Give a map the least-squares scale and shift that bring it closest to another."""
    x, y = (values[..., ::2, ::2] for values in (depth, reference))
    scale = ((x - x.mean()) * (y - y.mean())).mean() / x.var(correction=0).clamp_min(1e-12)
    return scale * (depth - x.mean()) + y.mean()


# Files.

_AUTO = {"AutoConfig": "pipeline.ApDepthConfig", "AutoModelForDepthEstimation": "pipeline.ApDepthForDepthEstimation"}
_ONLY_SCALE = {"do_resize": False, "do_convert_rgb": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_TRANSFORMERS_CONFIGS = {
    "config.json": {"model_type": "apdepth", "auto_map": _AUTO},
    "preprocessor_config.json": {"image_processor_type": "DPTImageProcessor", **_ONLY_SCALE},
}


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files replace those of `folder` once all are written, ending with the index."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as parent:
        scratch = Path(parent, folder.resolve().name)  # diffusers names a new repository after the folder.
        scratch.mkdir()
        yield scratch
        for file in sorted(filter(Path.is_file, scratch.rglob("*")), key=lambda file: file.name == "model_index.json"):
            target = folder / file.relative_to(scratch)
            target.parent.mkdir(exist_ok=True)
            file.chmod(scratch.stat().st_mode & 0o666)  # safetensors ignores the umask, and makes its files private.
            file.replace(target)


def forget_origin(folder: Path) -> None:
    """Remove what loading has added to the configs of the components, such as the local path that they came from."""
    for path in folder.glob("*/config.json"):
        config = json.loads(path.read_bytes(), object_hook=_without_origin)
        if config.get("_class_name") == "AutoencoderTiny":  # It derives this, and warns if it is given.
            config.pop("block_out_channels", None)
        path.write_text(json.dumps(config, indent=2) + "\n")


def _without_origin(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if not key.endswith("_name_or_path")}


def _under(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(f"{prefix}."): value for key, value in entries.items() if key.startswith(f"{prefix}.")}


def weights_digest(network: torch.nn.Module) -> Tensor:
    """Four values of each tensor, leaving out any LoRA. A hash would not do, since machines round differently."""
    tensors = [one for name, one in network.state_dict().items() if "lora_" not in name and one.is_floating_point()]
    tensors.sort(key=lambda one: one.shape)  # Not by name, since libraries change those.
    places = (0.118, 0.382, 0.618, 0.854)
    return torch.stack([one.flatten()[[int(place * one.numel()) for place in places]].float().cpu() for one in tensors])


def has_digest(network: torch.nn.Module, digest: Tensor) -> bool:
    found, wanted = weights_digest(network), digest.float().cpu()
    # Weights may have been float16 before, and fusing and unfusing a LoRA rounds even the smallest as a typical one.
    dtypes = {torch.float16, digest.dtype, *(weight.dtype for weight in network.parameters())}
    tolerance = 2 * max(torch.finfo(dtype).eps for dtype in dtypes)
    typical = wanted.abs().median().item()
    return found.shape == wanted.shape and torch.allclose(found, wanted, rtol=tolerance, atol=tolerance * typical)
