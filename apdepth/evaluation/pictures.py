"""Strips that show an image beside its ground truth, its prediction and the error."""

from dataclasses import dataclass

import cv2
import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont

_PANEL_WIDTH, _TALLEST_PANEL, _LINE_HEIGHT = 400, 600, 20


@dataclass(frozen=True)
class ErrorMaps:
    """HxW maps of one sample. Errors at `worst_error` and above get the brightest color."""

    image: np.ndarray
    reference: np.ndarray
    prediction: np.ndarray
    scored: np.ndarray
    error: np.ndarray
    worst_error: float
    error_label: str
    unit: str
    color_map: str


def _panel(
    values: np.ndarray, known: np.ndarray, size: tuple[int, int], low: float, high: float, name: str
) -> np.ndarray:
    # Averaging over known pixels only keeps sparse laser points visible, and holes out of their neighbors' color.
    total, weight = (
        cv2.resize(np.where(known, plane, 0).astype(np.float32), size, interpolation=cv2.INTER_AREA)
        for plane in (values, known)
    )
    level = (total / np.maximum(weight, 1e-6) - low) / max(high - low, 1e-6)
    return np.where(weight[..., None] > 0, colormaps[name](level.clip(0, 1), bytes=True)[..., :3], 128)


def error_strip(maps: ErrorMaps, title: str) -> Image.Image:
    """Truth and prediction share one color range. Pixels that are not scored are gray."""
    height, width = maps.scored.shape
    size = _PANEL_WIDTH, min(max(round(_PANEL_WIDTH * height / width), 1), _TALLEST_PANEL)
    low, high = np.quantile(maps.reference[maps.scored], [0.02, 0.98])
    panels = {
        "image": cv2.resize(maps.image, size, interpolation=cv2.INTER_AREA),
        f"truth, {low:.3g} to {high:.3g} {maps.unit}": _panel(
            maps.reference, maps.scored, size, low, high, maps.color_map
        ),
        "prediction": _panel(maps.prediction, np.isfinite(maps.prediction), size, low, high, maps.color_map),
        maps.error_label: _panel(maps.error, maps.scored, size, 0, maps.worst_error, "inferno"),
    }
    strip = Image.new("RGB", (len(panels) * _PANEL_WIDTH, size[1] + 2 * _LINE_HEIGHT), "white")
    strip.paste(Image.fromarray(np.hstack(list(panels.values()))), (0, 2 * _LINE_HEIGHT))
    draw, font = ImageDraw.Draw(strip), ImageFont.load_default(size=14)
    draw.text((4, 3), title, fill="black", font=font)
    for column, label in enumerate(panels):
        draw.text((column * _PANEL_WIDTH + 4, _LINE_HEIGHT + 1), label, fill="dimgray", font=font)
    return strip
