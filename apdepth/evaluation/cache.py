"""The results of finished images, kept so that an interrupted evaluation resumes."""

import json
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

Result = dict[str, Any]
"""One image's cache `key`, `source`, `id`, `scores` (`None` without a valid pixel), `details` and `has_picture`."""


class ResultCache:
    """Each process appends to a file of its own and reads those of all earlier ones."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._own_file = folder / f"{uuid.uuid4().hex}.jsonl"
        self._results: dict[str, Result] = {}
        for path in folder.glob("*.jsonl"):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # A killed process may leave half a line.
                    result = json.loads(line)
                    if self._results.get(result["key"]) is None or result.get("has_picture"):
                        self._results[result["key"]] = result

    def get(self, key: str) -> Result | None:
        return self._results.get(key)

    def add(self, result: Result, picture: Any = None) -> None:
        """The picture comes first, so that no result claims half of one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if picture is not None:
            picture.save(self.picture(result["key"]), compress_level=1)
        result["has_picture"] = picture is not None
        with self._own_file.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(result) + "\n")

    def has_picture(self, result: Result) -> bool:
        return bool(result.get("has_picture")) and self.picture(result["key"]).exists()

    def picture(self, key: str) -> Path:
        return self.folder / f"{key}.png"
