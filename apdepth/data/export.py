"""Writing a loaded dataset as Parquet that `datasets.load_dataset` opens without this package."""

import hashlib
import re
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.table import embed_table_storage
from tqdm.auto import tqdm

from apdepth.data.cards import write_card
from apdepth.data.columns import LazyImage
from apdepth.data.task import FORMAT_COLUMN, FORMAT_VERSION, Sample
from apdepth.errors import InputError
from apdepth.io.atomic import atomic_file, require_vacant

_SHARD_BYTES, _SHARD_ROWS, _GROUPS_PER_SHARD = 300_000_000, 250, 8
_INPUT_KEY = b"apdepth_input"


def _schema(dataset: datasets.Dataset) -> pa.Schema:
    columns = {name: datasets.Image() if kind == LazyImage() else kind for name, kind in dataset.features.items()}
    return datasets.Features(columns | {FORMAT_COLUMN: datasets.Value("int32")}).arrow_schema


def _input_digest(rows: datasets.Dataset) -> str:
    """Covers each file's path, size and time of change, so that a resumed export never mixes two states of the data."""
    digest = hashlib.sha256(str(FORMAT_VERSION).encode())
    for batch in rows.iter(batch_size=64):
        digest.update(repr(batch.to_pydict()).encode())
    return digest.hexdigest()[:16]


def _write_shard(path: Path, rows: range, schema: pa.Schema, stored_row: Callable[[int], Sample]) -> None:
    group_size = -(-len(rows) // _GROUPS_PER_SHARD)
    with atomic_file(path) as scratch, pq.ParquetWriter(scratch, schema, compression="none") as writer:
        for start in range(0, len(rows), group_size):
            writer.write_table(pa.Table.from_pylist(list(map(stored_row, rows[start : start + group_size])), schema))


def _stored_row(index: datasets.Dataset, position: int) -> Sample:
    return embed_table_storage(index[position]).to_pylist()[0] | {FORMAT_COLUMN: FORMAT_VERSION}


def _write_split(index: datasets.Dataset, folder: Path, digest: str, workers: int | None) -> None:
    schema = _schema(index)
    schema = schema.with_metadata(schema.metadata | {_INPUT_KEY: digest})
    first_row_bytes = pa.Table.from_pylist([_stored_row(index, 0)], schema).nbytes
    shard_size = min(max(_SHARD_BYTES // first_row_bytes, 1), _SHARD_ROWS)
    starts = range(0, len(index), shard_size)
    shards = {
        folder / f"{number:05}-of-{len(starts):05}.parquet": range(len(index))[start : start + shard_size]
        for number, start in enumerate(starts)
    }
    pending = {path: rows for path, rows in shards.items() if not path.exists()}
    done = len(index) - sum(map(len, pending.values()))
    # Threads suffice: the time goes into image codecs, which release the interpreter's lock.
    with tqdm(total=len(index), initial=done, unit="sample") as progress, ThreadPoolExecutor(workers) as pool:

        def stored_row(position: int) -> Sample:
            row = _stored_row(index, position)
            progress.update()
            return row

        list(pool.map(lambda path: _write_shard(path, pending[path], schema, stored_row), pending))
    for leftover in set(folder.iterdir()) - set(shards):  # What a killed run was in the middle of writing.
        leftover.unlink()


def export_parquet(
    dataset: datasets.Dataset, folder: str | Path, split: str = "train", workers: int | None = None
) -> None:
    """Add a dataset from `load_depth_dataset` or `load_stereo_dataset` to `folder`, as one split, with a card.

    A split appears only when it is whole. An interrupted call resumes, unless the input has changed since.
    """
    if not re.fullmatch(r"\w+", split, re.ASCII) or split == "all":
        raise InputError(f"datasets does not accept {split!r} as the name of a split. Use a word such as train.")
    if not len(dataset):
        raise InputError("the dataset has no rows to export")
    index, folder = dataset.with_format("arrow"), Path(folder)
    staging, destination = folder / ".unfinished", folder / "data" / split
    finished = {path.parent.name: pq.read_schema(path) for path in sorted(folder.glob("data/*/00000-of-*.parquet"))}
    if not staging.exists() and not any(_INPUT_KEY in (schema.metadata or {}) for schema in finished.values()):
        require_vacant(folder)
    if any(schema.names != _schema(index).names for schema in finished.values()):
        raise InputError(f"{folder} holds another kind of dataset. Choose another folder.")

    digest = _input_digest(index)
    if split not in finished:
        scratch = staging / split / digest
        scratch.mkdir(parents=True, exist_ok=True)
        _write_split(index, scratch, digest, workers)
        destination.parent.mkdir(exist_ok=True)
        scratch.rename(destination)
        shutil.rmtree(scratch.parent)
    elif finished[split].metadata.get(_INPUT_KEY) != digest.encode():
        raise FileExistsError(f"{destination} was made from other data. Choose another folder or split, or remove it.")
    write_card(folder, "stereo" if "left" in dataset.features else "depth")
    if staging.exists() and not any(staging.iterdir()):
        staging.rmdir()
