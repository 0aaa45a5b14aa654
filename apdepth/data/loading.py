"""From a folder, a tar or a Hub id to a `datasets.Dataset`."""

import posixpath
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

from datasets import Dataset

from apdepth.data.depth_rows import DEPTH, NYU_SOURCES
from apdepth.data.index import build_dataset, locate_files
from apdepth.data.matching import match_names
from apdepth.data.metadata import METADATA_FILE, read_metadata
from apdepth.data.rigs import with_cameras
from apdepth.data.sources import SOURCES
from apdepth.data.sources.source import Source
from apdepth.data.splits import listed_lines, listed_samples, official_samples, positions_of
from apdepth.data.stereo_rows import STEREO
from apdepth.data.stored import holds_columns, load_split, stored_samples, stream_rows
from apdepth.data.task import Sample, Task
from apdepth.errors import InputError
from apdepth.hub.ids import is_hub_id
from apdepth.io.roots import Root
from apdepth.io.units import parse_scale

Location = str | PathLike[str]
_SPLIT_FOLDERS = frozenset({"train", "training", "val", "validation", "test", "testing"})


class LoadOptions(TypedDict, total=False):
    """What both loaders take. `load_depth_dataset` describes each."""

    source: str | None
    split: str | None
    split_list: Location | None
    only_sources: Collection[str] | None
    streaming: bool
    name: str | None
    revision: str | None
    token: str | bool | None
    cache_dir: Location | None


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
    return [samples[position] for position in _listed(samples, split_list, task.main_file)]


def _listed(samples: Sequence[Sample], split_list: Path, path_key: str) -> list[int]:
    names = [(sample.get("id", posixpath.splitext(sample[path_key])[0]), sample[path_key]) for sample in samples]
    return positions_of([paths[0] for _, paths in listed_lines(split_list)], names, split_list)


def _from_sources(samples: Sequence[Sample], wanted: set[str], location: Location) -> list[int]:
    sources = [sample["source"].lower() for sample in samples]
    if wanted and (absent := sorted(wanted.difference(sources))):
        raise InputError(f"{location} has the sources {', '.join(dict.fromkeys(sources))}, not {', '.join(absent)}")
    return [position for position, source in enumerate(sources) if not wanted or source in wanted]


def load_task_dataset(
    task: Task,
    location: Location,
    *,
    source: str | None = None,
    split: str | None = None,
    split_list: Location | None = None,
    only_sources: Collection[str] | None = None,
    scale: float | str | None = None,
    require_complete: bool = False,
    streaming: bool = False,
    **hub_options: Any,
) -> Any:
    """`load_depth_dataset` or `load_stereo_dataset`, as `task` says."""
    path = Path(location).expanduser()
    published = None if source is None else find_source(source, task)
    list_path = None if split_list is None else Path(split_list).expanduser()
    wanted = {name.lower() for name in ([only_sources] if isinstance(only_sources, str) else only_sources or ())}
    constants: Sample = {
        "source": source or _own_source_name(path),
        task.scale: None if scale is None else parse_scale(scale),
    }
    if unknown := hub_options.keys() - LoadOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")

    is_remote = is_hub_id(str(location)) and not path.parent.exists() and path.suffix != ".tar"
    if is_remote or (holds_columns(path) and not (path / METADATA_FILE).exists()):
        stored = load_split(str(location if is_remote else path.resolve()), split, streaming, **hub_options)
        if streaming:
            if list_path or wanted:
                raise InputError("split_list and only_sources need the whole dataset. Use `filter` on a stream.")
            return stream_rows(stored, str(location), task, constants, hub_options.get("token"))
        samples, others = stored_samples(stored, str(location), task, constants)
        dataset = build_dataset(samples, task, others)
        listed = _listed(samples, list_path, "image_path") if list_path else range(len(samples))
        return dataset.select([listed[kept] for kept in _from_sources([samples[n] for n in listed], wanted, location)])

    if streaming or hub_options.get("name") or hub_options.get("revision"):
        raise InputError(f"{location} is read in place. It has no config or revision, and needs no streaming.")
    root = Root(path)
    if published:
        constants |= {name: value for name, value in published.constants.items() if constants.get(name) is None}
    samples = [constants | sample for sample in _open_files(root, task, published, split, list_path, require_complete)]
    if not samples:
        raise FileNotFoundError(f"{root} holds no {task.name} samples{f' of a split named {split}' if split else ''}")
    rows = locate_files(root, [samples[kept] for kept in _from_sources(samples, wanted, location)], task)
    return build_dataset(with_cameras(rows), task)


def load_depth_dataset(
    location: Location, *, depth_scale: float | str | None = None, **options: Unpack[LoadOptions]
) -> Dataset:
    """Open monocular data. Files are checked for presence now, and decoded when their row is read.

    A row has `id`, `source`, `image_path`, `image` (HxWx3 uint8), `depth` (HxW float32 meters along the optical axis,
    0 where unknown), `valid` and `far` (HxW bool; `far` is known to lie beyond the valid range, as sky does). The last
    four are `Image` columns in the NumPy format, so `with_transform` gets PIL images, and saving embeds the pixels.

    Args:
        location: A folder or tar, a saved or exported dataset, or the id of a dataset on the Hub.
        depth_scale: Stored units per meter, or a unit such as `"mm"`. Integer maps of your own need it, here or in
            their metadata.
        source: The published dataset that a folder or tar holds: one of `hypersim`, `vkitti`, `nyu`, `kitti`,
            `eth3d`, `scannet` and `diode`. Without it, files are paired by their metadata or else by name.
        split: An official split of `source` (by default `train`, if it is there), or one of your own.
        split_list: A text file that chooses the samples instead: on each line an id, or an image and its depth map.
        only_sources: Keep the rows whose `source` is one of these.
        streaming: Give an `IterableDataset` of the same rows, which downloads as it goes.
        name, revision, token, cache_dir: As in `datasets.load_dataset`, where `name` is the config.

    Example:
        >>> scans = load_depth_dataset("my_scans", depth_scale="mm")  # doctest: +SKIP
        >>> scans[0]["depth"].shape  # doctest: +SKIP
        (480, 640)
    """
    return load_task_dataset(DEPTH, location, scale=depth_scale, **options)


def load_stereo_dataset(
    location: Location, *, disparity_scale: float | None = None, **options: Unpack[LoadOptions]
) -> Dataset:
    """Open stereo data, as `load_depth_dataset` does. The sources are `kitti_raw`, `kitti2012`, `kitti2015` and
    `middlebury`.

    A row has `id`, `source`, `image_path`, `left` and `right` (HxWx3 uint8), `disparity` (HxW float32 pixels, so that
    `left[y, x]` matches `right[y, x - d]`) and `valid`, which is all false for a pair without labels. These are `None`
    where unknown: `visible` (valid and seen by both cameras), `left_next` and `right_next` (the following frame), `fx`,
    `fy`, `cx`, `cy`, `baseline_m` and `doffs`.
    """
    return load_task_dataset(STEREO, location, scale=disparity_scale, **options)
