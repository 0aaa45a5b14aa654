"""From a folder, a tar or a Hub id to a `datasets.Dataset`."""

import math
import posixpath
import re
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path

from datasets import Dataset

from apdepth.data.depth_rows import DEPTH, NYU_SOURCES
from apdepth.data.index import DecodingDataset, RowDecoder, build_index
from apdepth.data.matching import match_names
from apdepth.data.metadata import METADATA_FILE, read_metadata
from apdepth.data.sources import SOURCES
from apdepth.data.sources.source import Source
from apdepth.data.splits import listed_lines, listed_samples, official_samples, positions_of
from apdepth.data.stereo_rows import STEREO
from apdepth.data.stored import StoredRowDecoder, holds_parquet, open_stored
from apdepth.data.task import Sample, Task
from apdepth.errors import InputError
from apdepth.io.roots import Root

Location = str | PathLike[str]
_SPLIT_FOLDERS = frozenset({"train", "training", "val", "validation", "test", "testing"})


def find_source(name: str, task: Task | None = None) -> Source:
    choices = [source.name for source in SOURCES.values() if task in (None, source.task)]
    if name not in choices:
        raise InputError(
            f"source must be one of {', '.join(choices)}, not {name!r}. Your own folder needs no source; "
            "only_sources keeps some of its rows."
        )
    return SOURCES[name]


def _own_source_name(path: Path) -> str:
    """A published source's name brings its crops and limits with it, which a folder must not get by its name alone."""
    name = path.resolve().name.removesuffix(".tar")
    return f"{name}_folder" if name in (*SOURCES, *NYU_SOURCES) else name


def _require_one_split(root: Root, splits: set[str]) -> None:
    if len(splits) > 1:
        raise InputError(f"{root} has the splits {', '.join(sorted(splits))}. Choose one of them as split.")


def _folder_samples(root: Root, split: str | None, task: Task) -> list[Sample]:
    """A user's own samples. A split is a folder of that name, or a `split` field in the metadata."""
    if split and root.locate(f"{split}/{METADATA_FILE}"):
        return read_metadata(root, f"{split}/{METADATA_FILE}", task)
    if root.locate(METADATA_FILE):
        samples = read_metadata(root, METADATA_FILE, task)
        return [sample for sample in samples if split is None or split.lower() == sample.get("split")]
    if split:
        return match_names(root, [name for name in root.names if split in name.split("/")[:-1]], task)
    _require_one_split(root, {name.split("/")[0] for name in root.names} & _SPLIT_FOLDERS)
    if nested := [name for name in root.names if name.endswith(f"/{METADATA_FILE}")]:
        if len(nested) > 1:
            raise InputError(f"{root} holds several datasets: {', '.join(map(posixpath.dirname, nested))}. Name one.")
        return read_metadata(root, nested[0], task)
    return match_names(root, root.names, task)


def _open_files(
    root: Root, task: Task, source: Source | None, split: str | None, split_list: Path | None, require_complete: bool
) -> list[Sample]:
    if split_list is None:
        if source:
            return official_samples(root, source, split, require_complete)
        samples = _folder_samples(root, split, task)
        _require_one_split(root, {sample["split"] for sample in samples if "split" in sample})
        return samples
    lines = listed_lines(split_list)
    if max(len(paths) for _, paths in lines) > 1 and (source or not root.locate(METADATA_FILE)):
        columns = source.list_columns if source else [f"{role}_file" for role in task.roles[:3]]
        samples = listed_samples(split_list, lines, columns)
        # Marigold's Hypersim lists are relative to the folder of their split.
        if split and not root.locate(samples[0][task.main_file]) and root.locate(f"{split}/{lines[0][1][0]}"):
            return [{column: f"{split}/{path}" for column, path in sample.items()} for sample in samples]
        return samples
    if source:
        found = (sample for name in source.splits for sample in source.find(root, name))
        samples = list({sample[task.main_file]: sample for sample in found}.values())
    else:
        samples = _folder_samples(root, split, task)
    paths = [sample[task.main_file] for sample in samples]
    names = [(sample.get("id", posixpath.splitext(path)[0]), path) for sample, path in zip(samples, paths, strict=True)]
    return [samples[position] for position in positions_of([line[0] for _, line in lines], names, split_list)]


def _open_columns(location: str, task: Task, split: str | None, split_list: Path | None, constants: Sample) -> Dataset:
    try:
        dataset = open_stored(location, split, task, constants)
    except OSError as error:
        if Path(location).exists():
            raise
        raise OSError(f"{location} does not exist here, and cannot be loaded from the Hub: {error}") from error
    if split_list is None:
        return dataset
    names = list(zip(map(str, dataset["id"][:]), dataset["image_path"][:], strict=True))
    return dataset.select(positions_of([paths[0] for _, paths in listed_lines(split_list)], names, split_list))


def _positions_from(sources: Sequence[str], only_sources: Collection[str], location: Location) -> list[int]:
    wanted = {name.lower() for name in ([only_sources] if isinstance(only_sources, str) else only_sources)}
    sources = [name.lower() for name in sources]
    if absent := sorted(wanted.difference(sources)):
        raise InputError(f"{location} has the sources {', '.join(dict.fromkeys(sources))}, not {', '.join(absent)}")
    return [position for position, source in enumerate(sources) if source in wanted]


def load_task_dataset(
    task: Task,
    location: Location,
    *,
    source: str | None = None,
    split: str | None = None,
    split_list: Location | None = None,
    only_sources: Collection[str] | None = None,
    scale: float | None = None,
    require_complete: bool = False,
) -> Dataset:
    """`load_depth_dataset` or `load_stereo_dataset`, as `task` says."""
    path = Path(location).expanduser()
    published = None if source is None else find_source(source, task)
    list_path = None if split_list is None else Path(split_list).expanduser()
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f"{task.scale} must be a positive number, not {scale}")
    constants: Sample = {"source": source or _own_source_name(path), task.scale: scale}

    is_hub_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.tar)", str(location)) and not path.parent.exists()
    if is_hub_id or (holds_parquet(path) and not (path / METADATA_FILE).exists()):
        dataset = _open_columns(str(location if is_hub_id else path.resolve()), task, split, list_path, constants)
        if only_sources:
            dataset = dataset.select(_positions_from(dataset["source"][:], only_sources, location))
        return DecodingDataset.adopt(dataset.with_transform(StoredRowDecoder(task)))

    root = Root(path)
    if published:
        constants |= {name: value for name, value in published.constants.items() if constants.get(name) is None}
    samples = [constants | sample for sample in _open_files(root, task, published, split, list_path, require_complete)]
    if not samples:
        raise FileNotFoundError(f"{root} holds no {task.name} samples{f' of a split named {split}' if split else ''}")
    if only_sources:
        kept = _positions_from([sample["source"] for sample in samples], only_sources, location)
        samples = [samples[position] for position in kept]
    return DecodingDataset.adopt(build_index(root, samples, task).with_transform(RowDecoder(task)))


def load_depth_dataset(
    location: Location,
    *,
    source: str | None = None,
    split: str | None = None,
    split_list: Location | None = None,
    only_sources: Collection[str] | None = None,
    depth_scale: float | None = None,
) -> Dataset:
    """Open monocular data. Files are checked for presence now, and decoded when their row is read.

    A row has `id`, `source`, `image_path`, `image` (HxWx3 uint8), `depth` (HxW float32 meters along the optical axis,
    0 where unknown), `valid` and `far` (HxW bool; `far` is known to lie beyond the valid range, as sky does).
    `dataset["id"]` and `dataset["source"]` read no pixels.

    Args:
        location: A folder or tar, an exported Parquet folder, or the id of a dataset on the Hub.
        source: The published dataset that a folder or tar holds: one of `hypersim`, `vkitti`, `nyu`, `kitti`,
            `eth3d`, `scannet` and `diode`. Without it, files are paired by `metadata.jsonl` or else by name.
        split: An official split of `source` (by default `train`, if it is there), or one of your own.
        split_list: A text file that chooses the samples instead: on each line an id, or an image and its depth map.
        only_sources: Keep the rows whose `source` is one of these.
        depth_scale: Stored units per meter. Integer maps of your own need it, here or in `metadata.jsonl`.
    """
    return load_task_dataset(
        DEPTH, location, source=source, split=split, split_list=split_list, only_sources=only_sources, scale=depth_scale
    )


def load_stereo_dataset(
    location: Location,
    *,
    source: str | None = None,
    split: str | None = None,
    split_list: Location | None = None,
    only_sources: Collection[str] | None = None,
    disparity_scale: float | None = None,
) -> Dataset:
    """Open stereo data, as `load_depth_dataset` does. The sources are `kitti_raw`, `kitti2012`, `kitti2015` and
    `middlebury`.

    A row has `id`, `source`, `image_path`, `left` and `right` (HxWx3 uint8), `disparity` (HxW float32 pixels, so that
    `left[y, x]` matches `right[y, x - d]`) and `valid`, which is all false for a pair without labels. These are `None`
    where unknown: `visible` (valid and seen by both cameras), `left_next` and `right_next` (the following frame), `fx`,
    `fy`, `cx`, `cy`, `baseline_m` and `doffs`.
    """
    return load_task_dataset(
        STEREO,
        location,
        source=source,
        split=split,
        split_list=split_list,
        only_sources=only_sources,
        scale=disparity_scale,
    )
