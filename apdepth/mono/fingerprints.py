"""Digests that change whenever the content does."""

import json
from typing import Any

import torch
from xxhash import xxh3_128


def fingerprint(*parts: Any) -> str:
    """A digest of anything that JSON can hold, with tensors at any depth."""
    return xxh3_128(json.dumps(parts, sort_keys=True, default=_describe).encode()).hexdigest()


def _describe(value: object) -> object:
    if not isinstance(value, torch.Tensor):
        return str(value)
    content = value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    return str(value.dtype), value.shape, xxh3_128(content.data).hexdigest()
