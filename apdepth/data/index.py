"""From samples, which name their files, to a dataset. No image is opened."""

import posixpath
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
from datasets import Dataset, DatasetInfo, Features, Value

from apdepth.data.columns import LazyImage, PixelDataset, sample_url
from apdepth.data.task import Sample, Task
from apdepth.errors import InputError, some_of
from apdepth.io.roots import Root

LABELS = ("id", "source", "image_path")


def locate_files(root: Root, samples: Sequence[Sample], task: Task) -> list[Sample]:
    """The samples with their ids, and with where each file lies under `root` in place of its name."""
    rows, missing = [], []
    for sample in samples:
        image_path = sample[task.main_file]
        row = {"id": posixpath.splitext(image_path)[0], "image_path": image_path} | sample
        for column in row:
            if column.endswith("_file") and (name := row[column]):
                row[column] = root.locate(name)
                if row[column] is None:
                    missing.append(name)
        rows.append(row)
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
