"""Our pipeline, its prior alone, our stereo models, and the depth models of transformers and diffusers."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
import transformers
import xxhash
from diffusers import MarigoldDepthPipeline
from PIL import Image

from apdepth.evaluation.predictors import Predictor
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.stereo import StereoModel
from apdepth.stereo.matching import match_stereo

_FITS = {"depth": "least_square", "disparity": "least_square_disparity"}
_TRANSFORMERS_OUTPUTS = {"dpt": "disparity", "depth_anything": "disparity"}
_TRANSFORMERS_OUTPUTS |= dict.fromkeys(("zoedepth", "glpn", "depth_pro"), "depth")


def _digest(parts: Iterable[Any], settings: Mapping[str, Any]) -> str:
    """Covers weights and configs, because a folder or a Hub id can hold another model tomorrow."""
    digest = xxhash.xxh3_64()
    configs = [settings]
    for part in parts:
        config = getattr(part, "config", {})
        configs.append(config.to_dict() if hasattr(config, "to_dict") else config)
        for tensor in part.state_dict().values() if isinstance(part, torch.nn.Module) else ():
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
    for config in configs:
        digest.update(repr(sorted((key, repr(value)) for key, value in config.items() if key[0] != "_")).encode())
    return digest.hexdigest()


def _identity(name: str, model: Any, parts: Iterable[Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "name": name,
        "weights": _digest(parts, settings),
        "dtype": str(model.dtype).removeprefix("torch."),
        "device": model.device.type,
    }


def pipeline_predictor(pipeline: ApDepthPipeline, name: str, pad: bool = True) -> Predictor:
    def predict(row: dict[str, Any], resolution: int | None) -> np.ndarray:
        return np.asarray(pipeline(row["image"], processing_resolution=resolution, pad=pad).prediction)

    identity = _identity(name, pipeline, pipeline.components.values(), pipeline.config) | {"pad": pad}
    return Predictor(identity, predict, _FITS["depth"], uses_resolution=True)


def prior_predictor(pipeline: ApDepthPipeline, name: str) -> Predictor:
    def predict(row: dict[str, Any], resolution: int | None) -> np.ndarray:
        return np.asarray(pipeline.predict_prior(row["image"], resolution))

    identity = _identity(f"the prior of {name}", pipeline, [pipeline.prior], pipeline.config)
    return Predictor(identity, predict, _FITS["disparity"], uses_resolution=True)


def stereo_predictor(model: StereoModel, name: str, max_disparity: int | None) -> Predictor:
    """What `apdepth stereo` would write, except that no pair is refused: a hard one must count."""

    def predict(row: dict[str, Any], resolution: int | None) -> np.ndarray:
        views = row["left"], row["right"]
        return match_stereo(model, *views, occlusion=False, check=False, max_disparity=max_disparity).disparity

    return Predictor(_identity(name, model, [model], {}) | {"max_disparity": max_disparity}, predict)


def transformers_predictor(model: str, device: torch.device, dtype: torch.dtype) -> Predictor:
    """Any depth-estimation model, resized and normalized by its own image processor."""
    estimator = transformers.pipeline("depth-estimation", model=model, device=device, dtype=dtype)
    config = estimator.model.config
    is_metric = getattr(config, "depth_estimation_type", None) == "metric"
    output = "depth" if is_metric else _TRANSFORMERS_OUTPUTS.get(config.model_type, "unknown")

    def predict(row: dict[str, Any], resolution: int | None) -> np.ndarray:
        return estimator(Image.fromarray(row["image"]))["predicted_depth"].float().cpu().numpy()

    identity = _identity(model, estimator.model, [estimator.model], estimator.image_processor.to_dict())
    return Predictor(identity, predict, _FITS.get(output))


def marigold_predictor(
    model: str, device: torch.device, dtype: torch.dtype, steps: int | None, ensemble_size: int
) -> Predictor:
    pipeline = MarigoldDepthPipeline.from_pretrained(model, dtype=dtype, use_safetensors=True).to(device)
    pipeline.set_progress_bar_config(disable=True)
    steps = steps or pipeline.default_denoising_steps

    def predict(row: dict[str, Any], resolution: int | None) -> np.ndarray:
        return pipeline(
            Image.fromarray(row["image"]),
            num_inference_steps=steps,
            ensemble_size=ensemble_size,
            processing_resolution=resolution,
            generator=torch.Generator().manual_seed(0),  # Afresh, so that no result depends on the order of images.
        ).prediction

    identity = _identity(model, pipeline, pipeline.components.values(), pipeline.config)
    identity |= {"steps": steps, "ensemble_size": ensemble_size}
    return Predictor(identity, predict, _FITS[pipeline.config.prediction_type or "depth"], uses_resolution=True)
