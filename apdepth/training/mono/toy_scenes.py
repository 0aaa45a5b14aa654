"""A few drawn scenes, so that a smoke test needs no data."""

from typing import Any

import numpy as np

TOY_LOCATION = "toy-scenes"
_HEIGHT, _WIDTH = 48, 64


def toy_scenes(split: str | None) -> list[dict[str, Any]]:
    """Rows as `load_depth_dataset` gives them. The split `train` shares none with the others."""
    return [_scene(number) for number in (range(8) if split == "train" else range(8, 10))]


def _scene(number: int) -> dict[str, Any]:
    """Boxes on a plain under a sky, in a haze that tells their distance."""
    generator = np.random.default_rng(number)
    horizon = generator.integers(10, 18)
    below_horizon = np.arange(_HEIGHT)[:, None].repeat(_WIDTH, 1) - horizon
    depth = np.where(below_horizon > 0, 60 / below_horizon.clip(min=1), 0).astype(np.float32)
    colors = np.full((_HEIGHT, _WIDTH, 3), (60, 110, 50))
    for foot in np.sort(generator.integers(horizon + 4, _HEIGHT, 3)):
        left, side = generator.integers(_WIDTH - 8), foot - horizon
        box = np.s_[foot - side * 2 // 3 : foot, left : left + side // 2]
        depth[box], colors[box] = 60 / side, generator.integers(0, 200, 3)
    far = depth == 0
    clarity = np.where(far, 0, np.exp(-depth / 25))[..., None]
    image = (clarity * colors + (1 - clarity) * (190, 215, 245)).astype(np.uint8)
    labels = {"id": str(number), "source": "toy", "image_path": str(number)}
    return labels | {"image": image, "depth": depth, "valid": ~far, "far": far}
