"""Split lists and JSON Lines, as editors on any system save them."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from apdepth.errors import InputError

_FIELD = re.compile(r'"([^"]*)"|([^\s,;"]+)')


def numbered_lines(stream: IO[bytes]) -> Iterator[tuple[int, str]]:
    """Each line that is neither blank nor a `#` comment, with its number."""
    try:
        text = stream.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{stream.name} is not UTF-8 text. Save it as UTF-8.") from error
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


def read_list(stream: IO[bytes]) -> Iterator[tuple[int, list[str]]]:
    """The paths on each line, split at spaces, tabs, commas or semicolons unless in double quotes."""
    for number, line in numbered_lines(stream):
        fields = [quoted or bare for quoted, bare in _FIELD.findall(line)]
        if paths := [clean_path(field) for field in fields if field]:
            yield number, paths


def clean_path(path: str) -> str:
    return path.strip().replace("\\", "/").removeprefix("./")


def read_json_lines(stream: IO[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in numbered_lines(stream):
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{stream.name}, line {number}: not one JSON object a line ({error.msg})") from error
        if not isinstance(record, dict):
            raise InputError(f"{stream.name}, line {number}: not one JSON object a line")
        yield number, record
