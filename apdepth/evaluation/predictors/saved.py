"""Predictions that any program has saved as `.npy` files."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset

from apdepth.errors import InputError, some_of
from apdepth.evaluation.predictors import Predictor
from apdepth.io.maps import read_map
from apdepth.io.roots import Root

# `apdepth predict`, Marigold (which replaces an rgb_ prefix), disparity, and the bare name.
_NAMINGS: tuple[Callable[[str], str], ...] = (
    lambda stem: f"{stem}_pred.npy",
    lambda stem: f"pred_{stem.removeprefix('rgb_')}.npy",
    lambda stem: f"{stem}_disp.npy",
    lambda stem: f"{stem}.npy",
)


def _schemes(source: str, ids: Sequence[str], image_paths: Sequence[str]) -> Iterable[list[str]]:
    """Each way in which one program may have named the files of all these samples."""
    for stems in ([posixpath.splitext(path)[0] for path in image_paths], ids):
        parts = [stem.split("/") for stem in stems]
        # A program that was given a sub-folder of the data knows nothing of the folders above it.
        for dropped in range(min(map(len, parts))):
            for base in ("", "depth_npy/", f"{source}/", f"{source}/depth_npy/"):
                for naming in _NAMINGS:
                    yield [base + "/".join([*folders[dropped:], naming(name)]) for *folders, name in parts]


def _find_files(root: Root, source: str, ids: Sequence[str], image_paths: Sequence[str]) -> list[str]:
    present = set(root.names)
    # One scheme serves all samples, so a missing file cannot be stood in for by a namesake.
    names = max(_schemes(source, ids, image_paths), key=lambda names: len(present.intersection(names)))
    if missing := [name for name in names if name not in present]:
        raise FileNotFoundError(f"{root} lacks {len(missing)} of the {len(names)} predictions: {some_of(missing)}")
    return names


def saved_predictor(folder: Path, datasets: Iterable[Dataset]) -> Predictor:
    """Find a file for every sample now, so that a missing one stops the run before it starts."""
    root = Root(folder)
    groups = defaultdict(list)
    for dataset in datasets:
        if not isinstance(dataset, Dataset):
            raise InputError("saved predictions are found by name, so they need a loaded dataset and not a stream")
        for source, *names in zip(dataset["source"][:], dataset["id"][:], dataset["image_path"][:], strict=True):
            groups[source].append(tuple(map(str, names)))
    files: dict[tuple[str, str], str] = {}
    for source, samples in groups.items():
        ids, image_paths = zip(*samples, strict=True)
        names = _find_files(root, source, ids, image_paths)
        files |= {(source, sample_id): name for sample_id, name in zip(ids, names, strict=True)}
    if shared := [name for name, count in Counter(files.values()).items() if count > 1]:
        raise InputError(f"in {root}, several samples would share {some_of(shared)}. Mirror the data's sub-folders.")

    def predict(row: dict[str, Any], resolution: int | None) -> np.ndarray:
        stream = root.open(files[row["source"], row["id"]])
        prediction = read_map(stream)
        if prediction.shape != row["valid"].shape:
            raise InputError(
                f"sizes differ: {stream.name} has the height and width {prediction.shape}, but the ground truth "
                f"{row['valid'].shape}"
            )
        return prediction

    def stamp(row: dict[str, Any]) -> bytes:
        return root.open(files[row["source"], row["id"]]).getvalue()

    is_our_depth = all("depth_npy" in (folder / name).parts for name in files.values())
    return Predictor({}, predict, "depth" if is_our_depth else None, stamp=stamp, folder=folder)
