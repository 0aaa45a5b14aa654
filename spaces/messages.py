"""Failures in the page's own words."""

import re
from dataclasses import astuple
from pathlib import Path
from typing import Any

from apdepth import InputError

FAILURES = (InputError, OSError, MemoryError)
_CONTROLS = {
    r"add `unit: mm` to the file, or pass it \(--calib_unit\)": 'choose it under "Unit of the calibration"',
    r"so do not give another": 'so leave "Unit of the calibration" at "As the file says"',
    r"Write it with its unit, such as 120mm or 0.12m": "Give it in meters, such as 0.12",
    r"Give the points' scale .*": 'Choose it under "Unit of the points".',
    r"or as the scale of the points": 'or under "Unit of the points"',
    r"another unit than the scale .*": 'another unit than "Unit of the points"',
    r"which need a calibration with .*? camera\.": "which this page does not take.",
    r"(are raw or rectified) \(--views\)": r'\1, under "The views are"',
    r"name the layout \(.*?\)": 'say how they lie, under "A single picture holds"',
    r"Run it as stereo .*": 'Say so under "Each frame holds", or choose "One view" there.',
    r", or limit the seconds .*": ".",
    r"(Give a calibration with the raw cameras \(.*?\))": r'\1 under "Calibration"',
    r"and it is rectified here": "and it is rectified here. ROS has a file for each camera, so add both",
    r" `apdepth calibrate` makes .*": "",
    r" \(--no_check .*": ". Then clear the file, and set them by clicking.",
    r"Is there any texture\?": 'Turn off "Fill plain walls".',
    r" \((--\w|in Python)[^)]*\)": "",
    r"\S*apdepth-\w+[/\\]": "",
}


def explain(error: Exception, job: Any) -> str:
    """With the page's controls in place of flags, and no path of this server."""
    if isinstance(error, MemoryError):
        return "This server ran out of memory. Try a smaller file or the model mini."
    if isinstance(error, FileNotFoundError):
        return "Uploads are deleted after about an hour. Add the file again."
    message = str(error)
    for value in astuple(job):
        for path in value if isinstance(value, tuple) else [value]:
            if isinstance(path, str) and Path(path).is_absolute():
                message = message.replace(path, Path(path).name)
    for pattern, words in _CONTROLS.items():
        message = re.sub(pattern, words, message)
    starts_with_a_word = message.split(" ")[0].isalpha()  # And not with a file's name.
    return f"{message[0].upper() if starts_with_a_word else message[0]}{message[1:].rstrip('.')}."
