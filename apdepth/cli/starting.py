"""A quicker start for the commands."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For importing torch and loading a model, which make a million lasting objects and hardly any garbage.

    Python's cycle collector would search them again and again as they grow, and several times more at exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # They are now in the oldest generation, without having been searched.
        gc.enable()
        atexit.unregister(_exit_quickly)
        atexit.register(_exit_quickly)


def _exit_quickly() -> None:
    if "triton" not in sys.modules:  # Its bindings would list what is never collected as leaks.
        gc.freeze()
