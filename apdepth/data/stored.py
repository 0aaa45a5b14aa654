"""Datasets that hold their pixels in columns: on the Hub, as Parquet, or as `save_to_disk` wrote them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import datasets
import numpy as np
import pyarrow as pa
from datasets.data_files import DataFilesDict
from datasets.utils.file_utils import xopen

from apdepth.data.index import LABELS, with_names
from apdepth.data.task import FORMAT_COLUMN, FORMAT_VERSION, Sample, Task
from apdepth.errors import InputError
from apdepth.io.pairing import ROLE_WORDS
from apdepth.io.roots import FileSpan, NamedBytes, file_span

_SAVED_TO_DISK = ("dataset_info.json", "state.json"), ("dataset_dict.json",)


def _was_saved_to_disk(path: Path) -> bool:
    return any(all((path / name).exists() for name in names) for names in _SAVED_TO_DISK)


def holds_columns(path: Path) -> bool:
    has_parquet = any(next(path.glob(f"{parents}*.parquet"), None) for parents in ("", "data/", "data/*/"))
    return has_parquet or _was_saved_to_disk(path) or (path.suffix == ".parquet" and path.is_file())


def _choose_split(location: str, splits: list[str], split: str | None) -> str:
    if split not in splits and (split or len(splits) > 1):
        raise InputError(f"{location} has the splits {', '.join(splits)}. Choose one of them as split.")
    return split or splits[0]


def load_split(location: str, split: str | None, streaming: bool, cache_dir: Any = None, **hub_options: Any) -> Any:
    """One split. `load_dataset` would download all of them."""
    path = Path(location)
    if _was_saved_to_disk(path):
        saved = datasets.load_from_disk(location, keep_in_memory=False)
        saved = saved if isinstance(saved, dict) else {split or "train": saved}
        dataset = saved[_choose_split(location, list(saved), split)].with_format(None)
        return dataset.to_iterable_dataset() if streaming else dataset
    # A cache of its own, which is never taken for the whole dataset, or offline for another revision.
    revision = hub_options.get("revision")
    cache = Path(cache_dir or datasets.config.HF_DATASETS_CACHE, "apdepth", quote(f"{split}@{revision}", safe=""))
    where = {"path": str(path.parent), "data_files": {split or "train": path.name}} if path.is_file() else {}
    try:
        builder = datasets.load_dataset_builder(**{"path": location} | where, cache_dir=str(cache), **hub_options)
    except ValueError as error:  # Such as a config that it does not have.
        raise InputError(f"cannot load {location}: {error}") from error
    except OSError as error:
        if path.exists():
            raise
        raise OSError(f"{location} does not exist here, and cannot be loaded from the Hub: {error}") from error
    files = builder.config.data_files  # Offline, there are none.
    split = _choose_split(location, list(map(str, files or builder.info.splits)), split)
    if streaming:
        return builder.as_streaming_dataset(split)
    builder.config.data_files = files and DataFilesDict({split: files[split]})
    builder.download_and_prepare(verification_mode="no_checks")
    return builder.as_dataset(split)


def _role_columns(location: str, features: datasets.Features, task: Task) -> dict[str, str]:
    pictures = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
    columns = {role: next((word for word in (role, *ROLE_WORDS[role]) if word in pictures), "") for role in task.roles}
    if absent := [role for role in task.required if not columns[role]]:
        raise InputError(
            f"{location} is no {task.name} dataset: it has no Image column named {' or '.join(absent)}. "
            f"Its columns are {', '.join(features)}."
        )
    return {role: column for role, column in columns.items() if column}


def _fields(task: Task) -> tuple[str, ...]:
    return (*LABELS, *task.numbers, FORMAT_COLUMN)


def _to_sample(row: Sample, position: int, task: Task, constants: Sample, columns: Sample) -> Sample:
    if (row.get(FORMAT_COLUMN) or 0) > FORMAT_VERSION:
        raise InputError("this dataset was exported by a later version of apdepth. Upgrade to open it.")
    sample = dict(constants)
    if len(columns) == len(task.roles) and "image_path" in row:  # Our own rows, which are in meters or pixels.
        sample |= {task.scale: None, "is_finished": True}
    sample |= {name: row[name] for name in _fields(task) if row.get(name) is not None}
    sample["id"], sample["source"] = str(sample.get("id", f"{position:06}")), str(sample["source"])
    return {"image_path": f"{sample['id']}.png"} | sample


def _spans(filename: str, column: str) -> Iterator[FileSpan | None]:
    """Where each cell's bytes lie in an Arrow file, so that they are read in place, as a tar's members are."""
    whole, modified = pa.memory_map(filename).read_buffer(), Path(filename).stat().st_mtime_ns
    for batch in pa.ipc.open_stream(whole):
        contents, paths = batch[column].flatten()
        _, offset_buffer, content_buffer = contents.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32).tolist()
        for row, path in enumerate(paths.to_pylist()):
            if size := offsets[row + 1] - offsets[row]:
                start = content_buffer.address - whole.address + offsets[row]
                yield FileSpan(filename, f"a cell of the column {column}", start, size, modified)
            else:
                yield path and file_span(path)


def stored_samples(dataset: Any, location: str, task: Task, constants: Sample) -> tuple[list[Sample], pa.Table]:
    """The samples of a loaded split, and its other columns."""
    columns = _role_columns(location, dataset.features, task)
    table = dataset.data.table
    fields = [name for name in _fields(task) if name in table.column_names]
    rows = table.select(fields).to_pylist() if fields else [{}] * len(table)
    samples = [_to_sample(row, position, task, constants, columns) for position, row in enumerate(rows)]
    for role, column in columns.items():
        spans = (span for file in dataset.cache_files for span in _spans(file["filename"], column))
        for sample, span in zip(samples, spans, strict=True):
            if not span and role in task.required:
                raise InputError(f"the sample {sample['id']} of {location} has no {role}")
            sample[f"{role}_file"] = span
    used = {*fields, *columns.values(), *task.roles}
    return with_names(samples, task), table.drop_columns([name for name in table.column_names if name in used])


def _decode_streamed(row: Sample, position: int, task: Task, columns: Sample, constants: Sample, token: Any) -> Sample:
    sample = _to_sample(row, position, task, constants, columns)
    for role, column in columns.items():
        if cell := row[column]:
            content = (
                cell["bytes"] or xopen(cell["path"], "rb", download_config=datasets.DownloadConfig(token=token)).read()
            )
            sample[f"{role}_file"] = NamedBytes(content, f"the {role} of sample {sample['id']}")
    arrays = {role: None if pixels is None else np.array(pixels) for role, pixels in task.decode(sample).items()}
    return {name: sample.get(name) for name in (*LABELS, *task.camera_fields)} | arrays


def stream_rows(stream: Any, location: str, task: Task, constants: Sample, token: Any) -> datasets.IterableDataset:
    stream = stream._resolve_features()
    columns = _role_columns(location, stream.features, task)
    for column in columns.values():
        stream = stream.cast_column(column, datasets.Image(decode=False))
    kept = {*LABELS, *task.roles, *task.camera_fields}
    used = [name for name in stream.column_names if name in (*_fields(task), *columns.values()) and name not in kept]
    decode = partial(_decode_streamed, task=task, columns=columns, constants=constants, token=token)
    return stream.map(decode, with_indices=True, remove_columns=used)
