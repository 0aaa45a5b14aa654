"""What a result was made from, as digests that hold no path."""

import dataclasses
import json
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128


def file_digest(path: Path) -> str:
    digest = xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _as_json(value: Any) -> Any:
    if isinstance(value, Path):
        if value.is_dir():
            files = [path for path in value.iterdir() if path.is_file() and not path.name.startswith(".")]
            return content_digest({path.name: path for path in files})
        # Reading a pipe or a camera would use it up.
        return uuid.uuid4().hex if value.is_fifo() or value.is_char_device() else file_digest(value)
    if isinstance(value, bytes):
        return xxh3_128(value).hexdigest()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Fraction):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
    array = np.ascontiguousarray(value)
    if array.dtype == object:
        raise TypeError(f"a {type(value).__name__} cannot be recorded")
    return str(array.dtype), array.shape, xxh3_128(array.data).hexdigest()


def describe(value: Any) -> Any:
    """`value` as JSON holds it. A `Path`, an array or bytes become a digest of their content."""
    return json.loads(json.dumps(value, default=_as_json, sort_keys=True))


def content_digest(value: Any) -> str:
    return xxh3_128(json.dumps(value, default=_as_json, sort_keys=True).encode()).hexdigest()


def relative_place(path: Path, folder: Path) -> str:
    """Where `path` lies as seen from `folder`, which stays the same when both are moved together."""
    place = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    with suppress(ValueError):  # Windows has no way from one drive to another.
        place = Path(os.path.relpath(place, folder.resolve()))
    return place.as_posix()


def _public(config: Any) -> Any:
    """Private entries say where a model was loaded from."""
    config = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(config, Mapping):
        return repr(config)
    return sorted((str(key), _public(value)) for key, value in config.items() if not str(key).startswith("_"))


def _layer_state(layer: Any) -> str:
    """What changes a layer's output and is no weight: its class, a replaced decoder, and which LoRAs act how much."""
    lora = (layer.active_adapters, layer.scaling, layer.disable_adapters) if hasattr(layer, "lora_A") else None
    return repr((type(layer).__name__, "decode" in vars(layer), lora))


def model_identity(*models: Any) -> str:
    """A digest of the weights, configs and LoRAs of pipelines or networks. It does not depend on their names.

    Every weight is read once, at the speed of memory, so take it once for a run.
    """
    import torch

    digest = xxh3_128()
    for model in models:
        for part in (model, *getattr(model, "components", {}).values()):
            config = part if hasattr(part, "to_dict") else getattr(part, "config", None)
            digest.update(repr(_public(config)).encode())
            if not isinstance(part, torch.nn.Module):
                continue
            digest.update("".join(map(_layer_state, part.modules())).encode())
            for tensor in part.state_dict().values():
                if tensor.is_meta:  # Offloaded weights cannot be read, so such a model equals no other.
                    return uuid.uuid4().hex
                digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()
