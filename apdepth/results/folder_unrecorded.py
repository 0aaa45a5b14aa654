"""Recognizing the results of apdepth 0.2 and earlier, whose folders have no records.

A picture, a surface or a report says what it holds. An array cannot, so it counts only if it has the form and the age
of the files that were written with it.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from apdepth.io.orientation import shared_outlines
from apdepth.io.photo_search import is_result

PARTIAL_NAME = re.compile(r"\.partial-[0-9a-f]{32}(\.\w+)?")
_SURFACE_NOTE = re.compile(rb'(comment |"depth": ?")(metres|relative depth, assumed)')
_COPYING_SECONDS = 1
"""A copy of a folder has its files in another order."""
_SAME_SCENE = 0.45
"""Two models' maps of one photo share 0.7 or more of their outlines, and those of two photos under 0.4."""


def _says(path: Path, words: re.Pattern[bytes] | bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.search(words, file.read(4096)))


def _not_after(paths: list[Path], others: list[Path], seconds: float = _COPYING_SECONDS) -> list[Path]:
    latest = max(path.stat().st_mtime for path in others) + seconds
    return [path for path in paths if path.is_file() and path.stat().st_mtime <= latest]


def _map(path: Path) -> np.ndarray:
    try:
        values = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return np.empty(0)
    return values if getattr(values, "dtype", None) == np.float32 else np.empty(0)


def shows_another_scene(earlier: Path, later: Path) -> bool:
    """Whether two versions of a result's file are arrays that evidently come from different inputs."""
    first, second = _map(earlier), _map(later)
    return first.ndim == second.ndim == 2 and shared_outlines(first, second) < _SAME_SCENE


def _maps_and_pictures(pictures: list[Path], main: Path, scale: int, others: list[Path]) -> list[Path]:
    """The first picture has the values of `main`, times `scale`, in 16 bits."""
    found = [path for path in pictures if is_result(path)]
    if pictures[0] not in found:
        return found
    with Image.open(pictures[0]) as picture:
        stored = np.asarray(picture)
    if (values := _map(main)).shape == stored.shape and ((abs(values * scale - stored) <= 1) | (stored == 0)).all():
        found.append(main)
    return found + [path for path in _not_after(others, found) if _map(path).shape == stored.shape]


def _photo_files(folder: Path, name: str) -> list[Path]:
    def path(kind: str, ending: str) -> Path:
        return folder / kind / f"{name}_pred{ending}"

    pictures = [path("depth_bw", ".png"), path("depth_colored", "_colored.png")]
    others = [path("uncertainty", ".npy"), path("depth_m", ".npy")]
    surfaces = [path(kind, suffix) for kind in ("point_cloud", "mesh") for suffix in (".ply", ".glb")]
    return [
        *_maps_and_pictures(pictures, path("depth_npy", ".npy"), 65535, others),
        *(file for file in surfaces if _says(file, _SURFACE_NOTE)),
        *(file for file in [path("depth_m", ".json")] if _says(file, b'"values": "metres"')),
    ]


def _pair_files(folder: Path, name: str) -> list[Path]:
    pictures = [folder / f"{name}_{kind}.png" for kind in ("disp", "disp_colored", "occlusion")]
    surfaces = [folder / f"{name}_{kind}.{suffix}" for kind in ("point_cloud", "mesh") for suffix in ("ply", "glb")]
    found = _maps_and_pictures(pictures, folder / f"{name}_disp.npy", 256, [folder / f"{name}_depth_m.npy"])
    return found + [path for path in surfaces if found and _says(path, _SURFACE_NOTE)]


def _video_files(folder: Path, name: str) -> list[Path]:
    stem = f"{name}_depth"
    record = folder / f"{stem}.json"
    if not _says(record, b'"values": "relative depth, larger is farther'):
        return []
    frames = list((folder / f"{stem}_npy").glob("[0-9]" * 6 + ".npy"))
    return _not_after([record, folder / f"{stem}.mp4", *frames], [record])


def _report_files(folder: Path, name: str) -> list[Path]:
    summary = folder / "results.json"
    if not _says(summary, rb'\A\{\s+"apdepth": "0\.[12]\.'):
        return []
    try:
        pictures = [folder / "worst" / Path(file).name for file in json.loads(summary.read_bytes())["pictures"]]
    except (ValueError, KeyError):
        return []
    # These were written after the summary.
    return _not_after([summary, folder / "results.md", folder / "per_image.csv", *pictures], [summary], seconds=10)


def _legend_files(folder: Path, name: str) -> list[Path]:
    return [folder / name] if _says(folder / name, b'"depth_npy": "relative depth') else []


UNRECORDED_FILES: dict[str, Callable[[Path, str], list[Path]]] = {
    "predict": _photo_files,
    "stereo": _pair_files,
    "video": _video_files,
    "evaluate": _report_files,
    "legend": _legend_files,
}
"""For each kind of result: from the output folder and a result's name to its files."""
