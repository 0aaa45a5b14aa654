"""How commands and scripts report failures that are no bug."""

import errno
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from apdepth.errors import InputError, is_full_disk

# Libraries report these as plain RuntimeErrors, OSErrors without a number, or types of their own.
_NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED|Failed to allocate"
)
_NO_SPACE = re.compile(
    r"No space left on device|Disk quota exceeded|not enough space on the disk|StorageFull"
    r"|\d+ requested and \d+ written|PytorchStreamWriter failed writing"
)
_MEMORY_ADVICE = (
    "out of memory{place}. Lower the resolution (--processing_resolution) or the batch size, choose a smaller model, "
    "or close other programs. What was already written is intact."
)
_DISK_ADVICE = (
    "the disk is full{place}. Free some space or choose an output folder on another disk, then run the command again. "
    "What was already written is intact."
)


def describe_failure(error: BaseException) -> str | None:
    """What to tell the user, with the notes that were added to `error`. `None` for a bug, which keeps its traceback."""
    message = _describe(error)
    return None if message is None else " ".join([message, *getattr(error, "__notes__", [])])


def _describe(error: BaseException) -> str | None:
    for cause in _causes(error):
        # An InputError quotes the user's own words, which may be anything.
        text, number = "" if isinstance(cause, InputError) else str(cause), getattr(cause, "errno", None)
        if is_full_disk(cause) or (number is None and _NO_SPACE.search(text)):
            return _DISK_ADVICE.format(place=f" ({name})" if (name := getattr(cause, "filename", None)) else "")
        if isinstance(cause, MemoryError) or number == errno.ENOMEM or (number is None and _NO_MEMORY.search(text)):
            return _MEMORY_ADVICE.format(place=" on the GPU" if re.search("CUDA|MPS|CUBLAS|CUDNN", text) else "")
    return str(error) if isinstance(error, InputError | OSError) else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with a message, and no traceback, on bad input, a full disk or a lack of memory."""
    try:
        yield
    except Exception as error:
        if (message := describe_failure(error)) is None:
            raise
        sys.exit(f"error: {message}")
