"""Datasets that hold their pixels in columns: our Parquet exports, and others on the Hub."""

from dataclasses import dataclass
from pathlib import Path

from datasets import Dataset, Image, load_dataset

from apdepth.data.index import LABELS, RowDecoder
from apdepth.data.task import FORMAT_COLUMN, FORMAT_VERSION, Sample, Task
from apdepth.errors import InputError
from apdepth.io.pairing import ROLE_WORDS
from apdepth.io.roots import NamedBytes


@dataclass(frozen=True)
class StoredRowDecoder(RowDecoder):
    def open_files(self, row: Sample) -> Sample:
        streams = {
            f"{role}_file": NamedBytes(
                cell["bytes"] if cell["bytes"] is not None else Path(cell["path"]).read_bytes(),
                f"the {role} of sample {row['id']}",
            )
            for role in self.task.roles
            if (cell := row.get(role))
        }
        return row | streams


def holds_parquet(folder: Path) -> bool:
    return any(next(folder.glob(f"{parents}*.parquet"), None) for parents in ("", "data/", "data/*/"))


def _choose_split(location: str, split: str | None) -> Dataset:
    splits = load_dataset(location)
    name = split or (next(iter(splits)) if len(splits) == 1 else None)
    if name not in splits:
        raise InputError(f"{location} has the splits {', '.join(splits)}. Choose one of them as split.")
    return splits[name]


def open_stored(location: str, split: str | None, task: Task, constants: Sample) -> Dataset:
    """Load with `datasets`, and name the columns after the roles of `task`, leaving them undecoded."""
    dataset = _choose_split(location, split)
    if FORMAT_COLUMN in dataset.column_names and max(dataset.unique(FORMAT_COLUMN)) > FORMAT_VERSION:
        raise InputError(f"{location} was exported by a later version of apdepth. Upgrade to open it.")
    pictures = [name for name, feature in dataset.features.items() if isinstance(feature, Image)]
    columns = {
        column: role
        for role in task.roles
        if (column := next((word for word in (role, *ROLE_WORDS[role]) if word in pictures), None))
    }
    if absent := [role for role in task.required if role not in columns.values()]:
        raise InputError(
            f"{location} is no {task.name} dataset: it has no Image column named {' or '.join(absent)}. "
            f"Its columns are {', '.join(dataset.column_names)}."
        )
    fields = [name for name in dataset.column_names if name in (*LABELS, *task.numbers, FORMAT_COLUMN)]
    dataset = dataset.select_columns([*fields, *columns]).rename_columns(columns)
    for role in columns.values():
        dataset = dataset.cast_column(role, Image(decode=False))

    if "id" not in fields:
        dataset = dataset.add_column("id", [f"{index:06}" for index in range(len(dataset))])
    if "image_path" not in fields:
        dataset = dataset.add_column("image_path", [f"{name}.png" for name in dataset["id"][:]])
    for name, value in constants.items():
        if name not in fields and value is not None:
            dataset = dataset.add_column(name, [value] * len(dataset))
    return dataset
