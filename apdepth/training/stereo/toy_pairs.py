"""A few made-up stereo samples, so that a run can be tried without any data."""

from typing import Any

import numpy as np
from PIL import Image

TOY_LOCATION = "toy"
_HEIGHT, _WIDTH, _MARGIN = 64, 128, 32


def _texture(rng: np.random.Generator) -> np.ndarray:
    coarse = Image.fromarray(rng.integers(0, 256, (_HEIGHT // 3, _WIDTH // 2, 3), np.uint8))
    return np.array(coarse.resize((_WIDTH + _MARGIN, _HEIGHT), Image.Resampling.BICUBIC))


def _toy_pair(seed: list[int]) -> dict[str, Any]:
    """A card before a wall. The rig moves to the right by half its baseline."""
    rng = np.random.default_rng(seed)
    wall, card = _texture(rng), _texture(rng)
    far, near = 2 * rng.integers(1, 3), 2 * rng.integers(4, 7)
    on_card = np.zeros((*wall.shape[:2], 1), bool)
    top, left = rng.integers(4, 28), rng.integers(24, 72)
    on_card[top : top + 32, left : left + 44] = True

    def view(position: float) -> np.ndarray:
        wall_columns, card_columns = (np.arange(_WIDTH) + int(position * disparity) for disparity in (far, near))
        return np.where(on_card[:, card_columns], card[:, card_columns], wall[:, wall_columns])

    return {
        "id": "-".join(map(str, seed)),
        **{name: view(x) for name, x in {"left": 0, "right": 1, "left_next": 0.5, "right_next": 1.5}.items()},
        "disparity": np.where(on_card[:, :_WIDTH, 0], near, far).astype(np.float32),
        **{"fx": 100.0, "fy": 100.0, "cx": (_WIDTH - 1) / 2, "cy": (_HEIGHT - 1) / 2},
    }


def toy_pairs(split: str | None = None) -> list[dict[str, Any]]:
    """Any split but `train` gives other samples."""
    is_training = split in (None, "train")
    return [_toy_pair([int(is_training), index]) for index in range(16 if is_training else 4)]
