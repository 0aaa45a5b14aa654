"""Frozen encodings on disk. An entry is named by a digest of all that went into it, so it cannot go stale."""

import inspect
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from apdepth import __version__
from apdepth.io.atomic import atomic_file
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.standalone import single_file_source
from apdepth.training.fingerprints import fingerprint
from apdepth.training.mono.views import View

DECODER_PREFIXES = ("decoder.", "post_quant_conv.")


class LatentCache:
    """`settings` is whatever else decides how `pipeline` encodes a view."""

    def __init__(self, root: Path, pipeline: ApDepthPipeline, settings: Any) -> None:
        vae = pipeline.vae.state_dict()
        priors = [prior for prior in (pipeline.prior, pipeline.reference_prior) if prior is not None]
        self.folder = root / fingerprint(
            [(prior.state_dict(), _public(prior.config.to_dict())) for prior in priors],
            {name: tensor for name, tensor in vae.items() if not name.startswith(DECODER_PREFIXES)},
            [_public(config) for config in (pipeline.vae.config, pipeline.config)],
            [__version__, *map(version, ("torch", "diffusers", "transformers"))],
            # In a checkout the stages' code can change while the version stays.
            single_file_source(Path(inspect.getfile(ApDepthPipeline))),
            settings,
        )

    def get(self, view: View, encode: Callable[[View], dict[str, Tensor]]) -> dict[str, Tensor]:
        name = fingerprint(vars(view))
        path = self.folder / name[:2] / f"{name}.safetensors"
        try:
            return load_file(path)
        except (FileNotFoundError, SafetensorError):
            encodings = encode(view)
        with atomic_file(path) as scratch:
            save_file(encodings, scratch)
        return encodings


def _public(config: Any) -> Any:
    """Without where it was loaded from, so that a copy of a model finds the same entries."""
    if not isinstance(config, dict):
        return config
    return {str(key): _public(value) for key, value in config.items() if not str(key).startswith("_")}
