"""Stereo calibration files of KITTI (raw, 2012, 2015) and Middlebury."""

import math
import re
from typing import IO, TypedDict

from apdepth.errors import InputError
from apdepth.io.lists import numbered_lines

_ENTRY = re.compile(r"(\w+)\s*[:=\s](.*)")
_KITTI_PROJECTIONS = (("p_rect_02", "p_rect_03"), ("p2", "p3"))


class Calibration(TypedDict):
    """In pixels of the left image. `doffs` is the right principal point's x minus the left one's."""

    fx: float
    fy: float
    cx: float
    cy: float
    baseline_m: float
    doffs: float


def read_calibration(stream: IO[bytes]) -> Calibration:
    entries: dict[str, list[tuple[int, str]]] = {}
    for number, line in numbered_lines(stream):
        if entry := _ENTRY.fullmatch(line):
            entries.setdefault(entry[1].lower(), []).append((number, entry[2]))

    def numbers(key: str, count: int) -> list[float]:
        if len({text for _, text in entries.get(key, [])}) != 1:
            raise InputError(f"{stream.name} must give {key} exactly once")
        number, text = entries[key][0]
        try:
            values = [float(field) for field in re.findall(r"[^\s;,\[\]]+", text)]
        except ValueError:
            values = []
        if len(values) != count or not all(map(math.isfinite, values)):
            raise InputError(f"{stream.name}, line {number}: {key} needs {count} number(s) such as 1.5, not {text!r}")
        return values

    if "cam0" in entries:
        fx, _, cx, _, fy, cy, *_ = numbers("cam0", 9)
        baseline_m, doffs = numbers("baseline", 1)[0] / 1000, numbers("doffs", 1)[0]
    elif keys := next((pair for pair in _KITTI_PROJECTIONS if pair[0] in entries), None):
        left, right = (numbers(key, 12) for key in keys)
        fx, _, cx, _, _, fy, cy, *_ = left
        baseline_m, doffs = (left[3] - right[3]) / (fx or math.inf), right[2] - cx
    else:
        raise InputError(f"{stream.name} has neither KITTI's P_rect_02 or P2 nor Middlebury's cam0")
    if min(fx, fy, baseline_m) <= 0:
        raise InputError(f"{stream.name} gives a focal length or baseline that is not positive")
    return Calibration(fx=fx, fy=fy, cx=cx, cy=cy, baseline_m=baseline_m, doffs=doffs)
