"""The scores of finished images, kept so that an interrupted evaluation resumes."""

import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash


def result_key(settings: Mapping[str, Any], row: Mapping[str, Any], stamp: bytes) -> str:
    """A hash of everything that decides an image's result: the model, the protocol and the decoded data."""
    digest = xxhash.xxh3_128(json.dumps(settings, sort_keys=True).encode() + stamp)
    for name, value in row.items():
        is_array = isinstance(value, np.ndarray)
        digest.update(repr((name, value.shape if is_array else value)).encode())
        digest.update(np.ascontiguousarray(value).data if is_array else b"")
    return digest.hexdigest()


class Journal:
    """Results by `result_key`. Each process appends to a file of its own and reads those of all earlier ones."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._own_file = folder / f"{uuid.uuid4().hex}.jsonl"
        self._results: dict[str, dict[str, Any]] = {}
        for path in folder.glob("*.jsonl"):
            for line in path.read_bytes().splitlines():
                try:
                    result = json.loads(line)
                except ValueError:  # A killed process may leave half a line.
                    continue
                self._results[result["key"]] = result

    def get(self, key: str) -> dict[str, Any] | None:
        return self._results.get(key)

    def add(self, result: Mapping[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._own_file.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(result) + "\n")

    def picture(self, key: str) -> Path:
        return self.folder / f"{key}.png"
