"""The one test for whether a name means the Hub."""

import re
from pathlib import Path

_OWNER_AND_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def is_hub_id(name: object) -> bool:
    """Whether `name` is a `str` of the form owner/name. What exists on disk comes first, and a `Path` is never one."""
    return isinstance(name, str) and _OWNER_AND_NAME.fullmatch(name) is not None and not Path(name).exists()
