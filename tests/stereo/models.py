"""A tiny model of every kind, and scenes with known disparity."""

from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "stereo"
_PWC = {"image_size": [64, 128], "pyramid_widths": [4] * 6, "context_widths": [4] * 6}
_UNOS = {"model_type": "unos", "decoder_widths": [4] * 5, "pose_widths": [4] * 7, **_PWC}
_BDF = {"model_type": "bridgedepthflow", "dense_widths": [4] * 5, **_PWC}
TINY = {
    "mini": {"model_type": "apdepth_mini_stereo", "max_disparity": 30, "context_width": 8, "volume_widths": [8, 8]},
    **{f"unos_{mode}": _UNOS | {"mode": mode} for mode in ("stereo", "flow", "depth", "depthflow")},
    "bdf_pwc": _BDF | {"backbone": "pwc"},
    "bdf_monodepth": _BDF | {"encoder_widths": [2] * 4, "encoder_depths": [2, 1, 1, 1], "decoder_widths": [4] * 6},
}


def motorcycle():
    return [Image.open(EXAMPLES / f"motorcycle_{view}.jpg") for view in ("left", "right")]


def card_before_wall(far, near, size=(128, 320), seed=0):
    """Left and right views and the left disparity. The card covers the left view's third quarter of columns."""
    height, width = size
    rng = np.random.default_rng(seed)

    def texture():
        octaves = (Image.fromarray(rng.integers(0, 85, (height // k, width // k, 3), np.uint8)) for k in (2, 5, 12))
        return sum(np.array(octave.resize((2 * width, height), Image.Resampling.BICUBIC)) for octave in octaves)

    wall, card = texture(), texture()
    left, right, disparity = wall[:, :width].copy(), wall[:, far : far + width].copy(), np.full(size, far, np.float32)
    rows, start, end = slice(height // 6, -height // 6), width // 2, 3 * width // 4
    left[rows, start:end] = right[rows, start - near : end - near] = card[rows, start:end]
    disparity[rows, start:end] = near
    return left, right, disparity
