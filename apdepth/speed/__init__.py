"""Faster ways to run a loaded model. Weights and their names stay as they are, so saving and LoRA are unaffected.

A tuned layer steps aside whenever gradients, autocast, tracing or another dtype or device are in play.
"""

from apdepth.speed.tuning import tune

__all__ = ["tune"]
