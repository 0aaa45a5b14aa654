"""Pairs the photos of a left and a right folder by name, and never by order: one gap would shift all later pairs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from apdepth.errors import InputError
from apdepth.io.photo_search import Photo, find_photos

_SIDE = re.compile(r"left|right|(?<![a-z])(?:[lr](?![a-z])|(?:im|cam)[01](?!\d))")


@dataclass(frozen=True)
class PhotoPair:
    left: Photo
    right: Photo


def _folded(photo: Photo) -> str:
    return unicodedata.normalize("NFC", photo.name.as_posix()).casefold()


def _unique(photos: set[Photo], key: Callable[[Photo], str]) -> dict[str, Photo]:
    groups = defaultdict(list)
    for photo in photos:
        groups[key(photo)].append(photo)
    return {name: group[0] for name, group in groups.items() if len(group) == 1}


def find_pairs(left: Path, right: Path, output_dir: Path) -> tuple[list[PhotoPair], list[str]]:
    """The pairs in two files or two folders, and a message for each photo that has no partner."""
    (lefts, left_problems), (rights, right_problems) = (find_photos([side], [output_dir]) for side in (left, right))
    if not (lefts and rights):
        raise InputError("; ".join(left_problems + right_problems))
    if left.is_dir() != right.is_dir():
        raise InputError(f"give two images or two folders, not one of each: {left} and {right}")
    if not left.is_dir():
        return [PhotoPair(lefts[0], rights[0])], []
    if len({folder.resolve() for folder in (left, right, output_dir)}) < 3:
        raise InputError("the left images, the right images and the results each need a folder of their own")

    alone, pairs = (set(lefts), set(rights)), []
    keys: list[Callable[[Photo], str]] = [lambda photo: str(photo.name), _folded, lambda p: _SIDE.sub("", _folded(p))]
    for key in keys:
        by_left, by_right = (_unique(side, key) for side in alone)
        for name in by_left.keys() & by_right.keys():
            pairs.append(PhotoPair(by_left[name], by_right[name]))
            alone[0].remove(by_left[name])
            alone[1].remove(by_right[name])
    unpaired = sorted(
        f"{photo.path} has no partner of the same name in {other}"
        for side, other in zip(alone, (right, left), strict=True)
        for photo in side
    )
    return sorted(pairs, key=lambda pair: pair.left.name), left_problems + right_problems + unpaired
