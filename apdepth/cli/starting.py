"""A quicker start for the commands."""

import atexit
import gc
import os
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
    gc.freeze()
    # Triton's bindings would list what is now never collected as leaks. Python's own messages still get out.
    if "triton" in sys.modules and sys.stderr is not None and sys.stderr is sys.__stderr__:
        sys.stderr.flush()
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
