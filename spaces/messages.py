"""Failures in the page's own words."""

import re
from dataclasses import astuple
from pathlib import Path
from typing import Any

from apdepth import InputError

FAILURES = (InputError, OSError, MemoryError)
_CONTROLS = {
    r"add `unit: mm` to the file, or pass it \(--calib_unit\)": 'choose it under "Unit of the calibration"',
    r"the points' scale \(--sparse_depth_scale\)": '"Unit of the points"',
    r"with --views \(in Python, views=\)": 'under "The views are"',
    r" \((--\w|in Python)[^)]*\)": "",
}


def explain(error: Exception, job: Any) -> str:
    """With the page's controls in place of flags, and no path of this server."""
    if isinstance(error, MemoryError):
        return "This server ran out of memory. Try a smaller file or the model mini."
    message = str(error)
    for value in astuple(job):
        for path in value if isinstance(value, tuple) else [value]:
            if isinstance(path, str) and Path(path).is_absolute():
                message = message.replace(path, Path(path).name)
    for pattern, words in _CONTROLS.items():
        message = re.sub(pattern, words, message)
    return message
