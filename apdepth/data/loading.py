from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

from datasets import Dataset

from apdepth.data.depth_rows import DEPTH
from apdepth.data.index import RowDecoder, build_index
from apdepth.data.matching import match_names
from apdepth.data.metadata import METADATA_FILE, read_metadata
from apdepth.data.stereo_rows import STEREO
from apdepth.data.task import Task
from apdepth.io.roots import Root

Location = str | PathLike[str]


def _load(task: Task, location: Location, only_sources: Collection[str] | None, scale: dict[str, Any]) -> Dataset:
    root = Root(Path(location))
    has_metadata = root.locate(METADATA_FILE)
    samples = read_metadata(root, METADATA_FILE, task) if has_metadata else match_names(root, root.names, task)
    samples = [{"source": root.path.stem} | scale | sample for sample in samples]
    samples = [sample for sample in samples if only_sources is None or sample["source"] in only_sources]
    return build_index(root, samples, task).with_transform(RowDecoder(task))


def load_depth_dataset(
    location: Location,
    *,
    source: str | None = None,
    split: str | None = None,
    split_list: Location | None = None,
    only_sources: Collection[str] | None = None,
    depth_scale: float | None = None,
) -> Dataset:
    """Open monocular data. Rows have `id`, `source`, `image_path`, `image`, `depth`, `valid` and `far`.

    `depth_scale` is the stored units per metre. Integer maps in a user's folder need it, here or in metadata.jsonl.
    """
    return _load(DEPTH, location, only_sources, {"depth_scale": depth_scale})


def load_stereo_dataset(
    location: Location,
    *,
    source: str | None = None,
    split: str | None = None,
    split_list: Location | None = None,
    only_sources: Collection[str] | None = None,
    disparity_scale: float | None = None,
) -> Dataset:
    """Open stereo data."""
    return _load(STEREO, location, only_sources, {"disparity_scale": disparity_scale})
