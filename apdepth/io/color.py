"""Color pictures of one-channel maps."""

import importlib

import numpy as np
from PIL import Image

from apdepth.errors import InputError


def colorize(values: np.ndarray, low: float = 0.0, high: float = 1.0, color_map: str = "Spectral") -> Image.Image:
    """Spread an HxW map from `low` to `high` over a matplotlib color map. In `Spectral`, `low` is red."""
    if high <= low:
        raise InputError(f"The range of a color picture must rise, but it is {low} to {high}.")
    # This file travels with checkpoints, where a plain import would make loading depend on matplotlib.
    known = importlib.import_module("matplotlib").colormaps
    name = color_map if color_map in known else {name.lower(): name for name in known}.get(color_map.lower())
    if name is None:
        raise InputError(f"{color_map!r} is not a matplotlib color map. Try Spectral, magma, turbo or gray.")
    picture = Image.fromarray(((values - low) * (256 / (high - low))).clip(0, 255).astype(np.uint8))
    picture.putpalette(known[name]((np.arange(256) + 0.5) / 256, bytes=True)[:, :3].tobytes())
    return picture.convert("RGB")
