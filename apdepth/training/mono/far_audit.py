"""Shows what far-depth supervision would add to a dataset. No model is needed."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from apdepth.losses import latent_masks
from apdepth.training.mono.targets import normalize_depth, quantile_range
from apdepth.training.mono.views import Row

_CELL = 8
_SATURATED_METERS = 655.3  # The largest depth that Virtual KITTI's 16-bit centimeters can hold, less rounding.


def far_coverage(row: Row) -> dict[str, float]:
    valid, far = (torch.from_numpy(row[name])[None, None] for name in ("valid", "far"))
    return {
        "known_far_pixel_ratio": float(row["far"].mean()),
        "added_latent_ratio": latent_masks(valid, far, _CELL)[1].float().mean().item(),
        "saturated_pixel_ratio": float((row["depth"] >= _SATURATED_METERS).mean()),
    }


def write_far_pictures(row: Row, quantile: float, prefix: Path) -> None:
    """The image, its far mask and its target. A sample that training would skip has no target."""
    pictures = {"rgb": row["image"], "far_mask": row["far"] * np.uint8(255)}
    if depth_range := quantile_range(row["depth"], row["valid"], quantile):
        target = normalize_depth(torch.from_numpy(row["depth"]), torch.from_numpy(row["far"]), depth_range)
        pictures["target_far_white"] = (127.5 * (target + 1)).byte().numpy()
    for name, pixels in pictures.items():
        Image.fromarray(pixels).save(f"{prefix}_{name}.png")
