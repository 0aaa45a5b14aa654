"""Argument types for numbers."""

import argparse
import math
from collections.abc import Callable


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise argparse.ArgumentTypeError("must be a finite number")
    return float(text)


def positive(text: str) -> float:
    if finite(text) <= 0:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


finite.__name__ = positive.__name__ = "number"  # argparse puts this in "invalid number value".
