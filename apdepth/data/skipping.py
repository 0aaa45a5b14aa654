"""Keeping apdepth's own results out of a folder's samples, where `a_disp.npy` would pass for ground truth."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from apdepth.io.roots import Root
from apdepth.results.folder_unrecorded import UNRECORDED_FILES

_UNRECORDED_PICTURES = {
    "stereo": re.compile(r"(.*/|)([^/]+)_disp_colored\.png"),
    "predict": re.compile(r"(.*/|)depth_bw/(.+)_pred\.png"),
}


def _recorded(root: Root) -> Iterator[str]:
    """The files that an output folder's records list, unless the user has put another in their place."""
    for record in root.hidden_files(".apdepth"):
        folder = record.partition(".apdepth/")[0]
        with suppress(ValueError, KeyError):  # A lock, or what a killed run left.
            for file in json.load(root.open(record))["files"] if record.endswith(".json") else ():
                if (span := root.locate(name := folder + file["path"])) and span.size == file["size"]:
                    yield posixpath.normpath(name)


def without_results(root: Root, names: Sequence[str]) -> list[str]:
    results = set(_recorded(root))
    for name in names:
        if name in results or not name.endswith(("_disp_colored.png", "_pred.png")):
            continue
        for kind, pattern in _UNRECORDED_PICTURES.items():
            if match := pattern.fullmatch(name):
                files: list[Path] = UNRECORDED_FILES[kind](root.path / match[1], match[2])
                results.update(file.relative_to(root.path).as_posix() for file in files)
    return [name for name in names if name not in results]
