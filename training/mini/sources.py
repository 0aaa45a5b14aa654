"""The labeled images of a training source, as disparity."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveFloat

from apdepth.data import open_rows
from apdepth.mono.pipeline_apdepth import disparity_range, normalized_depth
from apdepth.training.config import Settings

Labeled = tuple[torch.Tensor, torch.Tensor]
"""A 3xHxW image in [-1, 1], and its 1xHxW disparity up to scale: 0 is sky and NaN is unknown."""


class SourceConfig(Settings):
    location: str
    kind: Literal["depth", "stereo"] = "depth"
    only_sources: list[str] | None = None
    weight: PositiveFloat = 1.0


def labeled_arrays(row: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The HxWx3 uint8 image of a depth or stereo row, and its HxW disparity, as in `Labeled`."""
    if "left" in row:
        # Without calibration the offset is unknown. The median is typical of Middlebury's cropped views.
        offset = np.median(row["disparity"][row["valid"]]) if row["doffs"] is None else row["doffs"]
        image, disparity = row["left"], np.where(row["valid"], row["disparity"] + offset, np.nan)
    else:
        image, disparity = row["image"], 1 / np.where(row["valid"], row["depth"], np.nan)
        disparity[row["far"]] = 0
    return image, disparity.astype(np.float32, copy=False)


def labeled_image(row: Mapping[str, Any]) -> Labeled:
    image, disparity = labeled_arrays(row)
    return torch.tensor(image).movedim(-1, 0) / 127.5 - 1, torch.tensor(disparity)[None]


def disparity_to_depth(disparity: torch.Tensor, true_zero: bool, noise: float = 0.0) -> torch.Tensor:
    """Bx1xHxW disparity at any scale as the depth in [-1, 1] that the U-Net reads."""
    return normalized_depth(*disparity_range(disparity, true_zero, noise), noise)


class LabeledImages:
    """A source's rows, read on demand."""

    def __init__(self, source: SourceConfig) -> None:
        self.rows = open_rows(source.location, stereo=source.kind == "stereo", only_sources=source.only_sources)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Labeled:
        return labeled_image(self.rows[index])
