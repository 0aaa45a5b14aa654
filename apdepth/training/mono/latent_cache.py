"""Frozen encodings on disk. An entry is named by a digest of all that went into it, this package's code included."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, distributed

import apdepth
from apdepth.io.atomic import atomic_file
from apdepth.mono.checkpoints import DECODER_PREFIXES
from apdepth.mono.fingerprints import fingerprint
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.training.mono.views import View

_PACKAGE = Path(apdepth.__file__).parent
_ENTRIES = "[0-9a-f]" * 32 + "/??/*.safetensors"


class LatentCache:
    """When `root` is full, the oldest entries of other models or code make way. After those, nothing more is stored.

    `settings` is whatever else decides how `pipeline` encodes a view.
    """

    def __init__(self, root: Path, max_bytes: float, pipeline: ApDepthPipeline, settings: Any) -> None:
        vae = pipeline.vae.state_dict()
        priors = [prior for prior in (pipeline.prior, pipeline.reference_prior) if prior is not None]
        self.folder = root / fingerprint(
            [(prior.state_dict(), _public(prior.config.to_dict())) for prior in priors],
            {name: tensor for name, tensor in vae.items() if not name.startswith(DECODER_PREFIXES)},
            [_public(config) for config in (pipeline.vae.config, pipeline.config)],
            [version(library) for library in ("torch", "diffusers", "transformers", "numpy")],
            [path.read_text(encoding="utf-8") for path in sorted(_PACKAGE.rglob("*.py"))],
            settings,
        )
        entries = []
        for path in root.glob(_ENTRIES):
            with suppress(FileNotFoundError):  # Another run may be evicting it.
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        root.mkdir(parents=True, exist_ok=True)
        # Half of the disk's free space is left to the checkpoints.
        self._room = min(max_bytes - sum(size for _, size, _ in entries), shutil.disk_usage(root).free / 2)
        self._evictable = sorted((entry for entry in entries if self.folder not in entry[2].parents), reverse=True)

    def get(self, view: View, encode: Callable[[View], dict[str, Tensor]]) -> dict[str, Tensor]:
        name = fingerprint(vars(view))
        path = self.folder / name[:2] / f"{name}.safetensors"
        try:
            return load_file(path)
        except (FileNotFoundError, SafetensorError):
            encodings = encode(view)
        content = save(encodings)
        # Every process of a run writes about as much.
        if self._make_room(len(content) * (distributed.get_world_size() if distributed.is_initialized() else 1)):
            with atomic_file(path) as scratch:
                scratch.write_bytes(content)
        return encodings

    def _make_room(self, size: int) -> bool:
        while self._room < size and self._evictable:
            _, freed, path = self._evictable.pop()
            path.unlink(missing_ok=True)
            self._room += freed
        if fits := self._room >= size:
            self._room -= size
        return fits


def _public(config: Any) -> Any:
    """Without where it was loaded from, so that a copy of a model finds the same entries."""
    if not isinstance(config, dict):
        return config
    return {str(key): _public(value) for key, value in config.items() if not str(key).startswith("_")}
