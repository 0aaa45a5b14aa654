"""How commands and scripts report bad input."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with the message, and no traceback, when a file or a value is at fault."""
    try:
        yield
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
