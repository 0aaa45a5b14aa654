"""A user's folder, described by a `metadata.jsonl` or a `metadata.csv`."""

import math
import posixpath
import re
import unicodedata
from difflib import get_close_matches
from functools import cache
from typing import Any

from apdepth.data.task import Sample, Task
from apdepth.errors import InputError
from apdepth.io.lists import Record, clean_path, read_csv_records, read_json_lines
from apdepth.io.pairing import ROLE_WORDS
from apdepth.io.roots import Root
from apdepth.io.units import (
    require_plausible_baseline,
    require_plausible_focal_length,
    split_unit,
    to_meters,
    units_per_meter,
)

METADATA_FILE = "metadata.jsonl"
_METADATA_NAME = re.compile(r"metadata\.(jsonl|csv|tsv)", re.IGNORECASE)
_SIGNED_NUMBERS, _LENGTHS = ("cx", "cy", "doffs", "min_depth"), ("baseline_m", "min_depth", "max_depth")
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-"})
_TRUTH = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}
_SCALE_WORDS = ("scale", "scaling", "unit", "units", "factor", "divisor", "multiplier", "shift")
_CAMERA_WORDS = {"focal": "fx", "intrinsics": "fx", "baseline": "baseline_m", "calib": "calibration_file"}


def metadata_file(root: Root, folder: str = "") -> str | None:
    """The metadata that lies directly in `folder`."""
    found = [name for name in root.files_in(folder) if is_metadata(name)]
    if len(found) > 1:
        raise InputError(f"{root} has both {found[0]} and {found[1]}. Keep one of them.")
    return found[0] if found else None


def is_metadata(name: str) -> bool:
    return bool(_METADATA_NAME.fullmatch(name.rpartition("/")[2]))


@cache
def keyword(text: str) -> str:
    """A source or split, which a stray period or another letter case must not divide in two."""
    return unicodedata.normalize("NFKC", text).rstrip(" .,;:").lower()


@cache
def _words(key: str) -> tuple[str, ...]:
    """`Depth Scale`, `depthScale` and `depth_scale` are the same two words."""
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower()))


@cache
def _plain(key: str) -> str:
    return "".join(_words(key))


@cache
def _known_keys(task: Task) -> dict[str, str]:
    """From each spelling to its field."""
    fields = {field: field for field in ("id", "source", "split", *task.numbers)}
    for role in task.roles:
        # `gt` tells how the ground truth was made, and `<column>_file_name` is how `datasets` names files.
        words = [word for word in ROLE_WORDS[role] if word != "gt" and len(word) > 1]
        fields |= {word + end: f"{role}_file" for word in words for end in ("", "_file_name", "_file", "_path")}
    if task.name == "stereo":
        fields |= {"calibration": "calibration_file", "calibration_file": "calibration_file"}
        fields |= {"includes_occluded": "includes_occluded", "baseline": "baseline_m"}
    return {_plain(key): field for key, field in fields.items()}


@cache
def field_of(key: str, task: Task) -> tuple[str | None, str | None]:
    """The field that a key names, and the unit in its name, as in `baseline_mm`."""
    known, (*name, last) = _known_keys(task), _words(key) or ("",)
    if units_per_meter(last) and known.get("".join(name)) in _LENGTHS:
        return known["".join(name)], last
    return known.get(_plain(key)), None


@cache
def _meant_field(key: str, task: Task) -> str | None:
    """The field that an unknown key seems meant for: by a slip of the pen, or by speaking of units or the camera."""
    known, plain = _known_keys(task), _plain(key)
    shuffled = [spelling for spelling in known if len(plain) > 3 and sorted(spelling) == sorted(plain)]
    if similar := shuffled or get_close_matches(plain, known, n=1, cutoff=0.86):
        return known[similar[0]]
    hints = dict.fromkeys(_SCALE_WORDS, task.scale) | (_CAMERA_WORDS if task.name == "stereo" else {})
    return next((hints[word] for word in _words(key) if word in hints), None)


def _number(field: str, value: Any, unit: str | None) -> float:
    text = str(value).strip()
    if field in _LENGTHS:
        number = to_meters(text, field, unit)
    elif field == "depth_scale" and (scale := units_per_meter(text)):
        number = scale
    else:
        try:  # In 1,000 the comma may part thousands or decimals.
            number = math.nan if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) else float(text.replace(",", "."))
        except ValueError:
            number = math.nan
    if not math.isfinite(number) or (number <= 0 and field not in _SIGNED_NUMBERS):
        kind = "number" if field in _SIGNED_NUMBERS else "positive number"
        raise InputError(f"{field} must be a {kind} without a thousands separator, not {value!r}")
    if field in ("fx", "fy"):
        require_plausible_focal_length(number, field)
    if field == "baseline_m":
        require_plausible_baseline(number, "the baseline", unit_is_stated=bool(unit or split_unit(text)[1]))
    return number


def _value(field: str, value: Any, unit: str | None, task: Task) -> Any:
    text = str(value).strip()
    if field in task.numbers:
        return _number(field, value, unit)
    if field == "includes_occluded":
        if text.lower() not in _TRUTH:
            raise InputError(f"includes_occluded must be true or false, not {value!r}")
        return _TRUTH[text.lower()]
    if field.endswith("_file"):
        return clean_path(text)
    return text if field == "id" else keyword(text)


def _to_sample(record: Record, task: Task) -> Sample:
    sample: Sample = {}
    unknown = []
    line_unit = next((str(value) for key, value in record if _plain(key) in ("unit", "units") and value), None)
    for key, value in record:
        field, unit = field_of(key, task)
        if value in (None, "") or (field != "id" and str(value).strip().lower() in _MISSING):
            continue
        if field == "baseline_m" and not unit and units_per_meter(line_unit or ""):
            unit = line_unit
        if field is None:
            unknown.append((key, value))
        elif sample.setdefault(field, given := _value(field, value, unit, task)) != given:
            raise InputError(f"{key} contradicts another key of this line")
    for key, value in unknown:  # Captions and the like are passed over, but not what would change the result.
        field = _meant_field(key, task)
        if field is None or field in sample or (field == "disparity_scale" and _words(key)[-1].startswith("unit")):
            continue
        if field == "depth_scale" and _words(key)[-1].startswith("unit") and units_per_meter(str(value)):
            sample[field] = units_per_meter(str(value))
        else:
            raise InputError(f"{key} is no known key. Is it {field.removesuffix('_file')}? If not, remove it.")
    if task.main_file not in sample:
        raise InputError(f"no {task.roles[0]} file is given; the keys are {', '.join(key for key, _ in record)}")
    return sample


def read_metadata(root: Root, name: str, task: Task) -> list[Sample]:
    """The samples of the metadata file `name`, with paths relative to `root`. It may name only their main images."""
    stream, folder = root.open(name), posixpath.dirname(name)
    if name.lower().endswith(".jsonl"):
        records = read_json_lines(stream)
    else:
        records = read_csv_records(stream, lambda key: field_of(key, task)[0] == task.main_file, task.roles[0])
    samples, incomplete = [], []
    for number, record in records:
        try:
            sample = _to_sample(record, task)
        except InputError as error:
            raise InputError(f"{stream.name}, line {number}: {error}") from error
        if f"{task.required[1]}_file" not in sample:
            incomplete.append(number)
        samples.append(sample | {key: posixpath.join(folder, sample[key]) for key in sample if key.endswith("_file")})
    if 0 < len(incomplete) < len(samples):
        raise InputError(f"{stream.name}, line {incomplete[0]}: no {task.required[1]} file is given")
    return samples
