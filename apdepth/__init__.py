"""One-step diffusion depth. Names load on first use, so that importing the package does not import torch."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

_HOMES = {
    "load": "apdepth.mono.loading",
    "optimize": "apdepth.optimization",
    "load_prior": "apdepth.mono.priors",
    "load_metric": "apdepth.evaluation.metric_modules",
    "load_stereo": "apdepth.stereo.loading",
    "match_stereo": "apdepth.stereo.matching",
    "complete_depth": "apdepth.geometry.completion",
    "fill_depth": "apdepth.geometry.completion",
    "points_of": "apdepth.io.sparse_depth",
    "Intrinsics": "apdepth.geometry.cameras",
    "unproject": "apdepth.geometry.surfaces",
    "write_surface": "apdepth.io.surface_files",
    "predict_tiled": "apdepth.mono.tiling",
    "predict_video": "apdepth.mono.video",
    "export_onnx": "apdepth.export",
    "read_image": "apdepth.io.images",
    "ApDepthPipeline": "apdepth.mono.pipeline_apdepth",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'apdepth' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
