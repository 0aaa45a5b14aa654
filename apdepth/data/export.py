"""Writing a loaded dataset as Parquet that `datasets.load_dataset` opens without this package."""

import hashlib
import io
import json
import re
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import ExifTags, Image
from tqdm.auto import tqdm

from apdepth.data.cards import write_card
from apdepth.data.index import LABELS, RowDecoder
from apdepth.data.stereo_rows import CAMERA_FIELDS
from apdepth.data.task import FORMAT_COLUMN, FORMAT_VERSION, Sample, Task
from apdepth.errors import InputError
from apdepth.io.atomic import atomic_file, require_vacant

_SHARD_BYTES, _SHARD_ROWS, _GROUPS_PER_SHARD = 300_000_000, 250, 8
_INPUT_KEY = b"apdepth_input"


def _features(task: Task) -> datasets.Features:
    columns = {label: datasets.Value("string") for label in LABELS} | {role: datasets.Image() for role in task.roles}
    columns |= {field: datasets.Value("float64") for field in CAMERA_FIELDS if field in task.numbers}
    return datasets.Features(columns | {FORMAT_COLUMN: datasets.Value("int32")})


def _shows_as_is(original: io.BytesIO, pixels: np.ndarray) -> bool:
    """Whether any reader would get `pixels` from the original file, which is then smaller than a new PNG."""
    original.seek(0)
    if original.read(3) not in (b"\xff\xd8\xff", b"\x89PN"):
        return False
    image = Image.open(original)
    is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return image.mode == "RGB" and image.size == pixels.shape[1::-1] and is_upright and not image.has_transparency_data


def _encode(pixels: np.ndarray, original: io.BytesIO | None) -> Sample:
    if pixels.ndim == 3 and original and _shows_as_is(original, pixels):
        return {"bytes": original.getvalue(), "path": None}
    encoded = io.BytesIO()
    if pixels.dtype == np.float32:
        Image.fromarray(pixels).save(encoded, "TIFF", compression="tiff_adobe_deflate")
    else:
        Image.fromarray(pixels).save(encoded, "PNG", compress_level=3)
    return {"bytes": encoded.getvalue(), "path": None}


def _stored_row(index_row: Sample, decoder: RowDecoder) -> Sample:
    opened = decoder.open_files(index_row)
    row = decoder.decode(opened) | {FORMAT_COLUMN: FORMAT_VERSION}
    return {
        name: _encode(value, opened.get(f"{name}_file")) if isinstance(value, np.ndarray) else value
        for name, value in row.items()
    }


def _input_digest(index: datasets.Dataset) -> str:
    """Covers each file's path, size and time of change, so that a resumed export never mixes two states of the data."""
    digest = hashlib.sha256(str(FORMAT_VERSION).encode())
    for batch in index.iter(batch_size=64):
        digest.update(json.dumps(batch, default=lambda content: hashlib.sha256(content).hexdigest()).encode())
    return digest.hexdigest()[:16]


def _write_shard(path: Path, rows: range, schema: pa.Schema, stored_row: Callable[[int], Sample]) -> None:
    group_size = -(-len(rows) // _GROUPS_PER_SHARD)
    with atomic_file(path) as scratch, pq.ParquetWriter(scratch, schema, compression="none") as writer:
        for start in range(0, len(rows), group_size):
            writer.write_table(pa.Table.from_pylist(list(map(stored_row, rows[start : start + group_size])), schema))


def _write_split(index: datasets.Dataset, decoder: RowDecoder, folder: Path, digest: str, workers: int | None) -> None:
    schema = _features(decoder.task).arrow_schema
    schema = schema.with_metadata(schema.metadata | {_INPUT_KEY: digest})
    first_row_bytes = pa.Table.from_pylist([_stored_row(index[0], decoder)], schema).nbytes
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
            row = _stored_row(index[position], decoder)
            progress.update()
            return row

        list(pool.map(lambda path: _write_shard(path, pending[path], schema, stored_row), pending))
    for leftover in set(folder.iterdir()) - set(shards):  # What a killed run was in the middle of writing.
        leftover.unlink()


def export_parquet(dataset: datasets.Dataset, folder: Path, split: str = "train", workers: int | None = None) -> None:
    """Add a dataset from `load_depth_dataset` or `load_stereo_dataset` to `folder`, as one split, with a card.

    A split appears only when it is whole. An interrupted call resumes, unless the input has changed since.
    """
    if not re.fullmatch(r"\w+", split, re.ASCII) or split == "all":
        raise InputError(f"datasets does not accept {split!r} as the name of a split. Use a word such as train.")
    decoder, index = dataset.format["format_kwargs"]["transform"], dataset.with_format(None)
    staging, destination = folder / ".unfinished", folder / "data" / split
    finished = {path.parent.name: pq.read_schema(path) for path in sorted(folder.glob("data/*/00000-of-*.parquet"))}
    if not staging.exists() and not any(_INPUT_KEY in (schema.metadata or {}) for schema in finished.values()):
        require_vacant(folder)
    if any(schema.names != list(_features(decoder.task)) for schema in finished.values()):
        raise InputError(f"{folder} holds another kind of dataset. Choose another folder.")

    digest = _input_digest(index)
    if split not in finished:
        scratch = staging / split / digest
        scratch.mkdir(parents=True, exist_ok=True)
        _write_split(index, decoder, scratch, digest, workers)
        destination.parent.mkdir(exist_ok=True)
        scratch.rename(destination)
        shutil.rmtree(scratch.parent)
    elif finished[split].metadata.get(_INPUT_KEY) != digest.encode():
        raise FileExistsError(f"{destination} was made from other data. Choose another folder or split, or remove it.")
    write_card(folder, decoder.task)
    if staging.exists() and not any(staging.iterdir()):
        staging.rmdir()
