"""Whatever can be scored, behind one small interface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Predictor:
    """
    Attributes:
        identity: The name and everything that decides the predictions. It goes into the report, and stored scores
            are reused only while it stays the same.
        predict: From a dataset's row and the protocol's processing resolution to an HxW map.
        alignment: The fit that suits what is predicted, such as `least_square_disparity`. `None` is unknown.
        uses_resolution: Whether `predict` follows that resolution, rather than resizing in a way of its own.
        stamp: What else one row's prediction depends on, beside the row and `identity`.
    """

    identity: dict[str, Any]
    predict: Callable[[dict[str, Any], int | None], np.ndarray]
    alignment: str | None = None
    uses_resolution: bool = False
    stamp: Callable[[dict[str, Any]], bytes] = lambda row: b""
