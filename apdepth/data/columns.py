"""`Image` columns that hold where each sample's files lie, and that turn into pixels when they are read or saved.

A cell's path is an `apdepth://` URL with the sample's files and settings. No file holds the cell itself: depth has to
be scaled to meters, and `valid` follows from several files.
"""

import inspect
import io
import json
import math
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, partialmethod, wraps
from typing import Any
from urllib.parse import quote, unquote

import datasets
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets.features.features import _FEATURE_TYPES
from datasets.table import embed_table_storage
from PIL import Image

from apdepth.data.depth_rows import DEPTH
from apdepth.data.encoding import encode_pixels
from apdepth.data.stereo_rows import STEREO
from apdepth.data.task import Sample, Task
from apdepth.io.roots import FileSpan, open_span

_PROTOCOL = "apdepth"
_TASKS = {task.name: task for task in (DEPTH, STEREO)}
_encode_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_UNREAD_BYTES, _UNREAD_CELLS, _BATCH_SIZE = 200_000_000, 2000, 16


def sample_url(task: Task, sample: Sample) -> str:
    """The start of the URLs of a sample's cells, each of which adds its column's name."""
    text = _encode_json({key: value for key, value in sample.items() if value is not None})
    for mark in ("%", "*", "\\", "::"):  # These have a meaning to fsspec.
        if mark in text:
            text = text.replace(mark, quote(mark))
    return f"{_PROTOCOL}://{task.name}/{text}/"


def _parse(url: str) -> tuple[Task, Sample, str]:
    name, _, rest = url.removeprefix(f"{_PROTOCOL}://").partition("/")
    text, _, role = rest.rpartition("/")
    sample = json.loads(unquote(text))
    spans = {key: FileSpan(*value) for key, value in sample.items() if key.endswith("_file")}
    return _TASKS[name], sample | spans, role


class _Cells(threading.local):
    """`datasets` asks for one cell at a time. A sample is decoded once, and its other cells wait for their turn."""

    def __init__(self) -> None:
        self.unread: dict[str, np.ndarray] = {}

    def pixels(self, url: str) -> np.ndarray:
        if url not in self.unread:
            while len(self.unread) > _UNREAD_CELLS or sum(one.nbytes for one in self.unread.values()) > _UNREAD_BYTES:
                del self.unread[next(iter(self.unread))]
            task, sample, role = _parse(url)
            row = task.decode(sample | {key: open_span(sample[key]) for key in sample if key.endswith("_file")})
            self.unread |= {url.removesuffix(role) + name: row[name] for name in task.roles if row[name] is not None}
        return self.unread.pop(url)

    def encoded(self, url: str) -> bytes:
        task, sample, role = _parse(url)
        original = open_span(sample[f"{role}_file"]).read() if role in task.photos else b""
        return encode_pixels(self.pixels(url), original)


_CELLS = _Cells()


class _CellFileSystem(fsspec.AbstractFileSystem):
    """Opens a cell's URL for a stock `Image` feature, and gives `datasets` the sizes by which it plans shards."""

    protocol = _PROTOCOL

    def _open(self, path: str, **_: Any) -> io.BytesIO:
        return io.BytesIO(_CELLS.encoded(self.unstrip_protocol(path)))

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        _task, sample, role = _parse(path)
        return {"name": path, "type": "file", "size": span.size if (span := sample.get(f"{role}_file")) else 0}


def _url_of(cell: Any) -> str | None:
    is_lazy = isinstance(cell, dict) and (cell["path"] or "").startswith(f"{_PROTOCOL}://")
    return cell["path"] if is_lazy else None


def _array_of(cell: pa.ListScalar) -> np.ndarray:
    values = cell.values
    shape: list[int] = []
    while pa.types.is_list(values.type):
        shape.append(len(values) // math.prod(shape))
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(*shape, -1)


@dataclass
class LazyImage(datasets.Image):
    """An `Image` feature that skips the encoding when it reads such a URL."""

    id: str | None = field(default=_PROTOCOL, repr=False, metadata={"include_in_asdict_even_if_is_default": True})

    def decode_example(self, value: Any, token_per_repo_id: Any = None) -> Image.Image:
        if url := _url_of(value):
            return Image.fromarray(_CELLS.pixels(url))
        return super().decode_example(value, token_per_repo_id)

    def cast_storage(self, storage: pa.Array) -> pa.StructArray:
        if pa.types.is_list(storage.type):  # Arrays that `map` returns. The stock cast makes Python numbers of them.
            cells = [self.encode_example(_array_of(cell)) if cell.is_valid else None for cell in storage]
            storage = pa.array(cells, self.pa_type)
        return super().cast_storage(storage)


@dataclass
class _ImageById(datasets.Image):
    """`datasets` rebuilds features from their names at every step. Ours keeps the name `Image`, so that what is saved
    opens without this package, and is told apart by its id. Every other `Image` is built as before."""

    def __new__(cls, **fields: Any) -> Any:
        return (LazyImage if fields == {"id": _PROTOCOL} else datasets.Image)(**fields)


_FEATURE_TYPES["Image"] = _ImageById
fsspec.register_implementation(_PROTOCOL, _CellFileSystem, clobber=True)


def _keeping_class(method: Callable[..., datasets.Dataset]) -> Callable[..., datasets.Dataset]:
    @wraps(method)
    def call(self: datasets.Dataset, *arguments: Any, **options: Any) -> datasets.Dataset:
        result = method(self, *arguments, **options)
        result.__class__ = type(self)
        return result

    return call


def _undecoded(method: Callable[..., datasets.Dataset]) -> Callable[..., datasets.Dataset]:
    """For the methods that hand every column to `map`, which decodes them all if they have a format."""

    @wraps(method)
    def call(self: datasets.Dataset, *arguments: Any, **options: Any) -> datasets.Dataset:
        return method(self.with_format(None), *arguments, **options).with_format(**self.format)

    return call


def _with_lists(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A batch of images of several sizes is an array of objects, which Arrow only takes as a list."""
    batch = function(*arguments, **options)
    if not isinstance(batch, dict):
        return batch
    return {name: list(values) if getattr(values, "dtype", None) == "O" else values for name, values in batch.items()}


class PixelDataset(datasets.Dataset):
    """A `Dataset` whose batched methods also work on NumPy images of several sizes, and in little memory."""

    # These and `map` build a stock dataset. All other methods call one of them, or make a copy.
    select = _keeping_class(datasets.Dataset.select)
    add_column = _keeping_class(datasets.Dataset.add_column)
    add_item = _keeping_class(datasets.Dataset.add_item)
    flatten_indices = _undecoded(datasets.Dataset.flatten_indices)
    class_encode_column = _undecoded(datasets.Dataset.class_encode_column)
    filter = partialmethod(datasets.Dataset.filter, batch_size=_BATCH_SIZE)  # The stock 1,000 rows take gigabytes.

    @_keeping_class
    def map(self, function: Any = None, *arguments: Any, **options: Any) -> datasets.Dataset:
        if function and options.get("batched") and not inspect.iscoroutinefunction(function):
            function = partial(_with_lists, function)
        return super().map(function, *arguments, **options)

    def to_iterable_dataset(self, num_shards: int = 1) -> datasets.IterableDataset:
        if self.format["type"] != "numpy":
            return super().to_iterable_dataset(num_shards)
        return self.with_format(None).to_iterable_dataset(num_shards).with_format("numpy")  # It formats all or none.


# A cast, a concatenation or a stream puts our cells into stock features and datasets, which would save the URL in place
# of the pixels. So these three are wrapped for all datasets. They differ from the stock ones only on our cells.
_stock_embed, _stock_to_parquet = datasets.Image.embed_storage, datasets.Dataset.to_parquet
_stock_concatenate = datasets.arrow_dataset._concatenate_map_style_datasets


def _has_urls(cells: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.starts_with(pc.struct_field(cells, "path"), f"{_PROTOCOL}://")).as_py())


@wraps(_stock_embed)
def _embed(self: datasets.Image, storage: pa.StructArray, *arguments: Any, **options: Any) -> pa.StructArray:
    if _has_urls(storage):
        cells = [{"bytes": _CELLS.encoded(url)} if (url := _url_of(cell)) else cell for cell in storage.to_pylist()]
        storage = pa.array(cells, self.pa_type)
    return _stock_embed(self, storage, *arguments, **options)


@wraps(_stock_to_parquet)
def _to_parquet(self: datasets.Dataset, *arguments: Any, **options: Any) -> int:
    images = [self.data[name] for name, feature in self.features.items() if isinstance(feature, datasets.Image)]
    if not any(map(_has_urls, images)):
        return _stock_to_parquet(self, *arguments, **options)
    datasets.config.HF_DATASETS_CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=datasets.config.HF_DATASETS_CACHE) as scratch:
        embedded = self.with_format("arrow").map(
            embed_table_storage, batched=True, batch_size=_BATCH_SIZE, cache_file_name=f"{scratch}/rows.arrow"
        )
        return _stock_to_parquet(embedded, *arguments, **options)


@wraps(_stock_concatenate)
def _concatenate(parts: list[datasets.Dataset], *arguments: Any, **options: Any) -> datasets.Dataset:
    joined = _stock_concatenate(parts, *arguments, **options)
    if any(isinstance(part, PixelDataset) for part in parts):
        joined.__class__ = PixelDataset
    return joined


datasets.Image.embed_storage, datasets.Dataset.to_parquet = _embed, _to_parquet
datasets.arrow_dataset._concatenate_map_style_datasets = datasets.combine._concatenate_map_style_datasets = _concatenate
