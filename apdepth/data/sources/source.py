"""How a published dataset is described."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from apdepth.data.task import Sample, Task
from apdepth.io.roots import Root


@dataclass(frozen=True)
class Split:
    """An official split. Its published list, by path and SHA-256, is needed only to pick it from a larger download."""

    count: int | None = None
    list_path: str | None = None
    list_sha256: str | None = None


@dataclass(frozen=True)
class Source:
    """
    Attributes:
        example: The path of one image, which shows the layout.
        find: Derives a split's samples from the names under a root, at any depth.
        splits: The first one is what benchmarks report.
        constants: The units and limits that every sample shares.
        list_columns: The files that a line of a split list names, in order. Further columns are ignored.
    """

    name: str
    title: str
    credit: str
    task: Task
    example: str
    find: Callable[[Root, str], list[Sample]]
    splits: Mapping[str, Split]
    constants: Mapping[str, Any] = field(default_factory=dict)
    list_columns: tuple[str, ...] = ("image_file", "depth_file")


def matches(root: Root, pattern: str) -> Iterator[tuple[str, re.Match[str]]]:
    """For each name that ends in `pattern`, the folders in front of that part and the match."""
    compiled = re.compile(rf"(?<![^/])(?:{pattern})$")
    for name in root.names:
        if match := compiled.search(name):
            yield name[: match.start()], match


def under_split_folder(root: Root, samples: Sequence[Sample], split: str, folders: Sequence[str]) -> list[Sample]:
    """Keep the samples below the folder of `split`, which may be the root. With no such `folders`, keep them all."""
    root_name = root.path.stem

    def nearest(sample: Sample) -> str | None:
        parts = [root_name, *next(iter(sample.values())).split("/")[:-1]]
        return next((part for part in reversed(parts) if part in folders), None)

    places = [nearest(sample) for sample in samples]
    wanted = split.removesuffix("_small") if any(places) else None
    return [sample for sample, place in zip(samples, places, strict=True) if place == wanted]
