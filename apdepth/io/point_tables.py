"""Tables of measured points, as spreadsheets save them."""

import csv
import math
import re
from typing import IO

import numpy as np

from apdepth.errors import InputError
from apdepth.io.lists import numbered_lines

MAX_TABLE_BYTES = 100_000_000
_NAMES = ({"x", "u", "col", "column"}, {"y", "v", "row"}, {"depth", "z", "d"})
_PER_METER = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 100.0, "mm": 1000.0}
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "inf", "-"}
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
Rows = list[tuple[int, list[str]]]


def read_point_table(stream: IO[bytes], scale: float | None = None) -> np.ndarray:
    """Nx3 x, y and meters. A header may order the columns and name a unit; rows without a depth are left out."""
    if stream.seek(0, 2) > MAX_TABLE_BYTES:
        raise InputError(f"{stream.name} is over {MAX_TABLE_BYTES // 10**6} MB. Save that many points as a .npy map.")
    stream.seek(0)
    rows = _split(list(numbered_lines(stream)))
    start, columns, unit = _layout(rows, stream.name)
    if unit and scale and unit != scale:
        raise InputError(f"the header of {stream.name} names another unit than the scale {scale:g}")

    header = rows[start - 1][1] if start else None
    table = [(number, cells) for number, cells in rows[start:] if cells != header]
    for number, cells in table:
        if any(cells[len(header or columns) :]) or len(cells) <= max(columns[:2]):
            raise InputError(f"{stream.name}, line {number}: expected {len(header or columns)} cells, not {len(cells)}")
    table = [(number, [[*cells, ""][min(column, len(cells))] for column in columns]) for number, cells in table]
    with_commas = [(number, cell) for number, cells in table for cell in cells if "," in cell]
    if with_commas and all(_THOUSANDS.fullmatch(cell) for _, cell in with_commas) and not _uses_semicolons(stream):
        number, cell = with_commas[0]
        raise InputError(
            f"{stream.name}, line {number}: the comma in {cell} is ambiguous. Write decimals with a point."
        )

    points = []
    for number, cells in table:
        if cells[2].lower() not in _MISSING:
            x, y, depth = map(_number, cells)
            if not math.isfinite(x + y + depth) or depth < 0 or (with_commas and "." in "".join(cells)):
                raise InputError(f"{stream.name}, line {number}: {' | '.join(cells)} is not x, y and a positive depth")
            points += [(x, y, depth / (unit or scale or 1))] * (depth > 0)
    return np.array(points, np.float32).reshape(-1, 3)


def _uses_semicolons(stream: IO[bytes]) -> bool:
    """Spreadsheets separate with semicolons exactly where the comma marks decimals."""
    stream.seek(0)
    return b";" in stream.read()


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _split(lines: list[tuple[int, str]]) -> Rows:
    sample = [line for _, line in lines[:200]]
    counts = {mark: sum(line.count(mark) >= 2 for line in sample) for mark in "\t;|,"}
    mark = next((mark for mark, count in counts.items() if 2 * count > max(counts.values())), " ")
    rows = ((number, next(csv.reader([line], delimiter=mark, skipinitialspace=True))) for number, line in lines)
    return [(number, [cell.strip() for cell in cells]) for number, cells in rows if any(map(str.strip, cells))]


def _layout(rows: Rows, name: str) -> tuple[int, list[int], float | None]:
    """The first row of values, the columns of x, y and depth, and the header's units per meter."""
    for index, (number, cells) in enumerate(rows):
        words = [re.findall(r"[a-z]+", cell.lower()) for cell in cells]
        found = [[column for column, parts in enumerate(words) if names & set(parts)] for names in _NAMES]
        if all(len(columns) == 1 for columns in found) and len({columns[0] for columns in found}) == 3:
            unit = "".join(word for word in words[found[2][0]] if word not in {*_NAMES[2], "in"})
            if unit and unit not in _PER_METER:
                raise InputError(f"{name}, line {number}: depth must be in m, cm or mm, not {cells[found[2][0]]!r}")
            return index + 1, [columns[0] for columns in found], _PER_METER.get(unit)
        if sum(math.isfinite(_number(cell)) for cell in cells) >= 2:
            if index and sum(map(bool, rows[index - 1][1])) >= 3:
                raise InputError(f"{name}, line {rows[index - 1][0]}: the header must name x, y and depth once each")
            return index, [0, 1, 2], None
    raise InputError(f"{name} has no rows of x, y and depth")
