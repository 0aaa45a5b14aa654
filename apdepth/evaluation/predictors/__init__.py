"""Whatever can be scored, behind one small interface."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Predict = Callable[[dict[str, Any], int | None], Any]


@dataclass(frozen=True)
class Predictor:
    """
    Attributes:
        identity: Everything that decides the predictions, and later the `name`. It goes into the report, and cached
            scores are reused only while it stays the same.
        predict: From a dataset's row and the protocol's processing resolution to an HxW map.
        output: `depth` or `disparity`; `unknown` for a model that must be told; `None` for a user's own maps.
        uses_resolution: Whether `predict` follows that resolution, rather than resizing in a way of its own.
        stamp: What else one row's prediction depends on, beside the row and `identity`.
        predict_up_to_scale: Depth with no shift, where `predict` has one.
        folder: Where saved predictions lie.
    """

    identity: dict[str, Any]
    predict: Predict
    output: str | None = None
    uses_resolution: bool = False
    stamp: Callable[[dict[str, Any]], bytes] = lambda row: b""
    predict_up_to_scale: Predict | None = None
    folder: Path | None = None
