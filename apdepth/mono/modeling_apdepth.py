"""A saved pipeline as a transformers model, with Depth Anything's interface. It reads the pipeline's own weights."""

from os import PathLike
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import DepthEstimatorOutput

from apdepth.mono.image_processor import processing_size, resize
from apdepth.mono.pipeline_apdepth import ApDepthPipeline

_HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "force_download", "proxies", "variant")


class ApDepthConfig(PreTrainedConfig):
    model_type = "apdepth"
    pipeline_class: str = "ApDepthPipeline"
    depth_estimation_type: str = "relative"


class ApDepthForDepthEstimation(PreTrainedModel):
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
        """The pipeline's networks come with theirs."""

    @classmethod
    def from_pretrained(
        cls, location: str | PathLike[str], config: ApDepthConfig | None = None, **options: Any
    ) -> "ApDepthForDepthEstimation":
        """Takes the Hub's options, `dtype`, and a `device_map` that names one device."""
        if unmet := [name for name in ("quantization_config", "output_loading_info", "subfolder") if options.get(name)]:
            raise ValueError(f"This model does not support `{unmet[0]}`.")
        hub = {name: options[name] for name in _HUB_OPTIONS if name in options}
        config = config or ApDepthConfig.from_pretrained(location, **hub)
        dtype = options.get("dtype") or options.get("torch_dtype") or "auto"
        if isinstance(dtype, str):
            dtype = getattr(torch, "float32" if dtype == "auto" else dtype)
        # In a saved folder this module also holds the pipeline's class.
        model = cls(config, globals()[config.pipeline_class].from_pretrained(location, dtype=dtype, **hub))
        device = options.get("device_map")
        if device == "auto":
            device = torch.accelerator.current_accelerator(check_available=True)
        return model.to(device[""] if isinstance(device, dict) else device).eval()

    def save_pretrained(self, save_directory: str | PathLike[str], **options: Any) -> None:
        self.pipeline.save_pretrained(str(save_directory), push_to_hub=options.get("push_to_hub", False))

    def forward(self, pixel_values: torch.Tensor, return_dict: bool | None = None) -> Any:
        """From Bx3xHxW in [-1, 1] to `predicted_depth`: Bxhxw disparity at the processing size. Larger is nearer."""
        size = processing_size((pixel_values.shape[2], pixel_values.shape[3]), self.pipeline.resolution(None))
        pixels = resize((pixel_values.float() + 1) * 127.5, size).round()  # As the pipeline does.
        disparity = self.pipeline.run(pixels / 255 * 2 - 1, output_disparity=True)[:, 1]
        return (disparity,) if return_dict is False else DepthEstimatorOutput(predicted_depth=disparity)
