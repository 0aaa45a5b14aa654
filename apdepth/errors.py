"""The exception for bad input. Anything else that is raised is a bug, and keeps its traceback."""

import errno
from collections.abc import Sequence


class InputError(ValueError):
    """A file, an option or a value that the user gave cannot be used. The message names the cause."""


def is_full_disk(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def some_of(names: Sequence[object]) -> str:
    """The first few names of what may be thousands, for a message."""
    return ", ".join(map(str, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
