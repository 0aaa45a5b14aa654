"""The table of file locations behind a dataset, and the transform that decodes its rows."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa
from datasets import Dataset

from apdepth.data.task import Sample, Task
from apdepth.errors import InputError, some_of
from apdepth.io.calibration import read_calibration
from apdepth.io.roots import Root, open_span

LABELS = ("id", "source", "image_path")
_SPAN = pa.struct(
    {"path": pa.string(), "member": pa.string(), "offset": pa.int64(), "size": pa.int64(), "modified": pa.int64()}
)


@dataclass(frozen=True)
class RowDecoder:
    """A `Dataset` transform. It holds no state, so datasets can be pickled and concatenated."""

    task: Task

    def open_files(self, row: Sample) -> Sample:
        return row | {column: open_span(span) for column, span in row.items() if column.endswith("_file") and span}

    def decode(self, opened: Sample) -> Sample:
        return {label: str(opened[label]) for label in LABELS} | self.task.decode(opened)

    def __call__(self, batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
        rows = (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))
        decoded = [self.decode(self.open_files(row)) for row in rows]
        return {column: [row[column] for row in decoded] for column in (decoded[0] if decoded else LABELS)}


class DecodingDataset(Dataset):
    """A plain `Dataset` with a transform would decode every image to answer `dataset["id"]`."""

    @classmethod
    def adopt(cls, dataset: Dataset) -> "DecodingDataset":
        dataset.__class__ = cls  # `datasets` builds its results as plain `Dataset`, and the subclass adds no state.
        return dataset

    def __getitem__(self, key: Any) -> Any:
        is_label = isinstance(key, str) and key in LABELS and self.format["type"] == "custom"
        return self.with_format(None)[key] if is_label else super().__getitem__(key)

    def select(self, *arguments: Any, **options: Any) -> "DecodingDataset":
        return self.adopt(super().select(*arguments, **options))


def build_index(root: Root, samples: Sequence[Sample], task: Task) -> Dataset:
    """Locate every sample's files under `root`. No image is opened."""
    file_columns = [f"{role}_file" for role in task.roles]
    calibration = cache(lambda name: read_calibration(root.open(name)))
    rows, missing = [], []
    for sample in samples:
        image_path = sample[task.main_file]
        row = {"id": posixpath.splitext(image_path)[0], "image_path": image_path} | sample
        if sample.get("calibration_file"):
            row = calibration(sample["calibration_file"]) | row
        for column in file_columns:
            if name := sample.get(column):
                row[column] = root.locate(name)
                if row[column] is None:
                    missing.append(name)
        rows.append(row)
    if missing:
        hint = (
            " None of the images is there: is this the right root?" if not any(r[task.main_file] for r in rows) else ""
        )
        raise FileNotFoundError(f"{len(missing)} file(s) are missing from {root}: {some_of(missing)}.{hint}")
    counts = Counter((row["source"], row["id"]) for row in rows)
    if repeated := [sample_id for (_, sample_id), count in counts.items() if count > 1]:
        raise InputError(f"these samples of {root} are named more than once: {some_of(repeated)}")

    columns = dict.fromkeys(LABELS, "string") | dict.fromkeys(task.numbers, "float64") | dict(task.settings)
    schema = pa.schema(columns | dict.fromkeys(file_columns, _SPAN))
    return Dataset(pa.Table.from_pylist(rows, schema))
