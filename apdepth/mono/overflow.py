"""One check for overflow at the end of a pass, and another try in float32."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from apdepth.errors import InputError

_ONE_PASS = threading.RLock()
"""A retry replaces weights, which no other thread may be reading. A GPU runs one pass at a time anyway."""


def keep_overflow(bounded: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """`bounded`, with NaN where its `source` is not finite. Clamping would hide an infinity."""
    return bounded + 0 * source


def run_finite(predict: Callable[[], torch.Tensor], networks: Sequence[Any]) -> torch.Tensor:
    """While the result is not finite, lift one more of the float16 `networks` to float32 and predict again."""
    with ExitStack() as lifted:
        if next(networks[0].parameters()).is_cuda:
            lifted.enter_context(_ONE_PASS)
        while not (result := predict()).isfinite().all():
            network = next((network for network in networks if network.dtype == torch.float16), None)
            if network is None:
                raise InputError("The prediction is not finite. Check that the weights are intact.")
            lifted.callback(network.half)
            network.float()
        return result
