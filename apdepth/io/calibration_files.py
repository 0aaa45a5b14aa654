"""The keys and values of a calibration file of any syntax. `apdepth.calibration` says what they mean."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from typing import IO, Any

import numpy as np
import yaml

from apdepth.errors import InputError
from apdepth.extras import require_extra

Entry = tuple[str, str]
"""A key, with dots between its levels, and its value as text. A matrix is its numbers, row by row."""

_MAX_BYTES, _MAX_NODES, _MAX_BRACKETS = 1_000_000, 50_000, 5000
_NESTED = re.compile(r"\{|^[ \t]*\w+:[ \t]*(?:!\S+)?\s*^[ \t]+\w+:", re.MULTILINE)
_KEY_AND_VALUE = re.compile(r"([^\W\d][^:=]{0,60})[:=](.*)|([^\W\d].{0,60}?)[\s,;]+((?:[-+.\[\d]|\w+$).*)")


def text_of(values: np.ndarray) -> str:
    """An array as the value of an `Entry`."""
    return " ".join(map(str, values.ravel().tolist()))


def _numpy_entries(content: bytes) -> Iterator[Entry]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.infolist():
            if member.file_size < 4096:  # Such files often hold the remapping tables too.
                with archive.open(member) as stream, suppress(ValueError):  # Pickled objects are passed over.
                    yield member.filename.removesuffix(".npy"), text_of(np.lib.format.read_array(stream))


def _opencv_entries(node: Any, key: str = "") -> Iterator[Entry]:
    if node.isMap() and not (data := node.getNode("data")).empty():  # `mat` would trust `rows` with the memory.
        yield from _opencv_entries(data, key)
    elif node.isMap():
        for name in node.keys():  # noqa: SIM118
            yield from _opencv_entries(node.getNode(name), f"{key}.{name}".lstrip("."))
    elif node.isSeq():
        yield key, " ".join(text for index in range(node.size()) for _, text in _opencv_entries(node.at(index)))
    else:
        yield key, repr(node.real()) if node.isReal() or node.isInt() else node.string() or "null"


def _read_with_opencv(text: str) -> list[Entry]:
    require_extra("rig")
    import cv2

    if len(re.findall(r"[\[{<]", text)) > _MAX_BRACKETS:  # OpenCV's parsers recurse without a limit.
        raise ValueError("it has too many entries")
    try:
        storage = cv2.FileStorage(text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return list(_opencv_entries(storage.root()))
    except (cv2.error, SystemError) as error:
        raise ValueError("OpenCV finds it damaged: " + str(error.__cause__ or error).split("error: ")[-1]) from error


def _yaml_entries(node: yaml.Node, key: str = "") -> Iterator[Entry]:
    """Nodes build no objects, pass over tags, and keep a key that is given twice."""
    if isinstance(node, yaml.ScalarNode):
        yield key, node.value
    elif isinstance(node, yaml.SequenceNode):
        yield key, " ".join(text for item in node.value for _, text in _yaml_entries(item))
    elif data := [value for name, value in node.value if str(name.value).lower() == "data"]:
        yield from _yaml_entries(data[0], key)
    else:
        for name, value in node.value:
            yield from _yaml_entries(value, f"{key}.{name.value}".lstrip("."))


def _read_as_yaml(text: str) -> list[Entry]:
    # OpenCV's first line is no valid directive.
    text = re.sub(r"\A%YAML.*", "", text, flags=re.IGNORECASE)
    tokens = list(islice(yaml.scan(text), _MAX_NODES + 1))
    if len(tokens) > _MAX_NODES or sum(isinstance(token, yaml.AliasToken) for token in tokens) > 16:
        raise ValueError("it has too many entries")
    return [entry for document in yaml.compose_all(text, yaml.BaseLoader) for entry in _yaml_entries(document)]


def _line_entries(text: str) -> list[Entry]:
    """`key: value`, `key = value` or `key value`. A line of numbers continues the line before it."""
    entries: list[tuple[str, list[str]]] = []
    for raw_line in text.splitlines():
        line = re.sub(r"[\"']|(?:#|//).*", "", raw_line).strip().strip(",;")
        if not line or line.startswith(("%", "---", "...")):
            continue
        if line[0] in "+-.[]0123456789":
            entries = entries or [("", [])]
            entries[-1][1].append(re.sub(r"^(- +)+", "", line))
        elif match := _KEY_AND_VALUE.fullmatch(line):
            key, value = (match[1], match[2]) if match[1] else (match[3], match[4])
            is_title = match[3] and " " in key and not entries and re.search(r"[:=]|\b20\d\d\b", text)
            if not is_title:
                entries.append((key.strip(), [value]))
        else:
            entries.append((line, []))
    return [(key, " ".join(parts).strip()) for key, parts in entries]


def read_entries(stream: IO[bytes]) -> list[Entry]:
    """Read OpenCV's YAML, XML or JSON, other YAML or JSON, NumPy's `.npz`, or lines of a key and a value."""
    try:
        if zipfile.is_zipfile(stream):
            stream.seek(0)
            return list(_numpy_entries(stream.read()))
        stream.seek(0)
        if len(content := stream.read(_MAX_BYTES + 1)) > _MAX_BYTES:
            raise ValueError("it is larger than 1 MB")
        lines = content.decode("utf-8-sig").replace("\xa0", " ").splitlines()
        text = "\n".join(line for line in lines if not line.lstrip().startswith(("//", "```"))).expandtabs().strip()
        is_opencv = text.startswith(("%YAML", "{")) and "opencv-matrix" in text
        if text.startswith("<") or (is_opencv and find_spec("cv2")):
            return _read_with_opencv(text)
        return _read_as_yaml(text) if _NESTED.search(re.sub(r"#.*", "", text)) else _line_entries(text)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{stream.name} is neither UTF-8 text nor `.npz`. Save it as UTF-8, or its matrices with `numpy.savez`"
        ) from error
    except (ValueError, yaml.YAMLError, zipfile.BadZipFile, RecursionError) as error:
        raise InputError(f"cannot read {stream.name} as a calibration: {error}") from error
