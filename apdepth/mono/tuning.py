"""Which of the faster ways in `apdepth.speed` a pipeline gets."""

from typing import Any

from apdepth.speed.blocks import TUNED_BLOCKS
from apdepth.speed.rewrites import REWRITES
from apdepth.speed.tuning import tune


def tune_pipeline(pipeline: Any, half_precision: bool) -> None:
    for network in pipeline.components.values():
        tune(network, REWRITES | TUNED_BLOCKS)
