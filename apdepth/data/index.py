"""From samples, which name their files, to a dataset. No image is opened."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from functools import cache

import pyarrow as pa
from datasets import Dataset, DatasetInfo, Features, Value

from apdepth.data.columns import LazyImage, PixelDataset, sample_url
from apdepth.data.task import Sample, Task
from apdepth.errors import InputError, some_of
from apdepth.io.roots import FileSpan, Root

LABELS = ("id", "source", "image_path")


def with_names(samples: Sequence[Sample], task: Task, root: Root | None = None) -> list[Sample]:
    """Give each sample an `image_path` and an `id`. They get published, so they name no folder outside the data."""
    paths = [(sample.get("image_path") or sample[task.main_file]).removeprefix(f"{root}/") for sample in samples]
    outside = {path: path.strip("/").split("/") for path in paths if path.startswith(("/", "../"))}
    taken, levels = set(paths), 1
    while True:  # The fewest folders that tell them apart.
        short = {path: "/".join(parts[-levels:]) for path, parts in outside.items()}
        if len(set(short.values()) - taken) == len(short) or levels >= max(map(len, outside.values())):
            break
        levels += 1
    named = []
    for sample, path in zip(samples, paths, strict=True):
        path = short.get(path, path)
        has_id = "id" in sample and not sample["id"].startswith("/")
        named.append(sample | {"image_path": path} | ({} if has_id else {"id": posixpath.splitext(path)[0]}))
    return named


def locate_files(root: Root, samples: Sequence[Sample], task: Task) -> list[Sample]:
    """The samples, with where each file lies under `root` in place of its name."""
    missing = []

    def locate(name: str) -> FileSpan | None:
        if (span := root.locate_loosely(name)) is None:
            missing.append(name)
        return span

    rows, locate_shared = with_names(samples, task, root), cache(locate)
    for row in rows:
        if calibration := row.pop("calibration_file", None):
            names = [calibration] if isinstance(calibration, str) else calibration
            row["calibration"] = tuple(map(locate_shared, names))
        row |= {column: locate(name) for column, name in row.items() if column.endswith("_file") and name}
    if missing:
        is_any_there = any(row[task.main_file] for row in rows)
        hint = "" if is_any_there else " None of the images is there: is this the right root?"
        raise FileNotFoundError(f"{len(missing)} file(s) are missing from {root}: {some_of(missing)}.{hint}")
    counts = Counter((row["source"], row["id"]) for row in rows)
    if repeated := [sample_id for (_, sample_id), count in counts.items() if count > 1]:
        raise InputError(f"these samples of {root} are named more than once: {some_of(repeated)}")
    return rows


def build_dataset(rows: Sequence[Sample], task: Task, others: pa.Table | None = None) -> Dataset:
    """Real `Image` columns, formatted as NumPy arrays. `others` holds further columns, which stay as they are."""
    features = Features(dict.fromkeys(LABELS, Value("string")))
    features |= dict.fromkeys(task.roles, LazyImage()) | dict.fromkeys(task.camera_fields, Value("float64"))
    columns = {name: [row.get(name) for row in rows] for name in (*LABELS, *task.camera_fields)}
    urls = [sample_url(task, row | {"id": None, "image_path": None}) for row in rows]
    for role in task.roles:
        columns[role] = [
            {"path": url + role} if task.has(row, role) else None for url, row in zip(urls, rows, strict=True)
        ]
    if others is not None:
        features |= Features.from_arrow_schema(others.schema)
        columns |= dict(zip(others.column_names, others.columns, strict=True))
    dataset = PixelDataset(pa.table(columns, features.arrow_schema), DatasetInfo(features=features))
    dataset.set_format("numpy", sorted(task.roles), output_all_columns=True, copy=True)  # A copy can be written to.
    return dataset
