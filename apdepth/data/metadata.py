"""A user's folder, described by a `metadata.jsonl`."""

import math
import re
from functools import cache
from typing import Any

from apdepth.data.task import Sample, Task
from apdepth.errors import InputError
from apdepth.io.lists import clean_path, read_json_lines
from apdepth.io.pairing import ROLE_WORDS
from apdepth.io.roots import Root

METADATA_FILE = "metadata.jsonl"
_SIGNED_NUMBERS = ("cx", "cy", "doffs")


@cache
def _plain(key: str) -> str:
    """`Depth Scale`, `depthScale` and `depth_scale` are one key."""
    return re.sub(r"[\W_]", "", key.lower())


def _number(field: str, value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number) or (number <= 0 and field not in _SIGNED_NUMBERS):
        raise InputError(f"{field} must be a {'' if field in _SIGNED_NUMBERS else 'positive '}number, not {value!r}")
    return number


def _to_sample(record: dict[str, Any], fields: dict[str, str], task: Task) -> Sample:
    sample: Sample = {}
    for key, value in record.items():
        if (field := fields.get(_plain(key))) is None or value in (None, ""):
            continue
        if field in sample:
            raise InputError(f"{key} repeats another key of this line")
        if field in task.numbers:
            sample[field] = _number(field, value)
        elif field == "includes_occluded":
            sample[field] = str(value).lower() not in ("false", "0", "no")
        elif field.endswith("_file"):
            sample[field] = clean_path(str(value))
        else:  # Sources and splits are keywords, so their letter case must not divide the samples.
            sample[field] = str(value).strip() if field == "id" else str(value).strip().lower()
    if absent := [role for role in task.required if f"{role}_file" not in sample]:
        raise InputError(f"no {' or '.join(absent)} file is given; the keys are {', '.join(record)}")
    return sample


def read_metadata(root: Root, name: str, task: Task) -> list[Sample]:
    """The samples of the metadata file `name`, with paths relative to `root`."""
    fields = {_plain(field): field for field in ("id", "source", "split", "includes_occluded", *task.numbers)}
    for role in task.roles:
        # `gt` tells how the ground truth was made, and `<column>_file_name` is how `datasets` names files.
        keys = [
            word + ending
            for word in ROLE_WORDS[role]
            if word != "gt"
            for ending in ("", "_file_name", "_file", "_path")
        ]
        fields |= dict.fromkeys(map(_plain, keys), f"{role}_file")
    if task.name == "stereo":
        fields["calibration"] = "calibration_file"

    folder = name.removesuffix(METADATA_FILE)
    stream = root.open(name)
    samples = []
    for number, record in read_json_lines(stream):
        try:
            sample = _to_sample(record, fields, task)
        except ValueError as error:
            raise InputError(f"{stream.name}, line {number}: {error}") from error
        files = {key: folder + path for key, path in sample.items() if key.endswith("_file") and path[0] != "/"}
        samples.append(sample | files)
    return samples
