"""Finding the photos in files and folders, and giving each an output name of its own."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from apdepth.io.images import is_image


@dataclass(frozen=True)
class Photo:
    path: Path
    name: Path
    """Relative, and unique among the photos found together. Output files add their ending to it."""


def find_photos(inputs: Iterable[Path], ignored_folders: Iterable[Path] = ()) -> tuple[list[Photo], list[str]]:
    """The photos, in a stable order, and a message for each input that gave none or could not be searched."""
    ignored = frozenset(folder.resolve() for folder in ignored_folders)
    found: dict[Path, Photo] = {}
    problems: list[str] = []
    for given in inputs:
        if not given.exists():
            problems.append(f"{given} does not exist")
            continue
        root = given if given.is_dir() else given.parent
        paths = list(_walk(given, ignored | {given.resolve()}, problems)) if given.is_dir() else [given]
        if not paths:
            problems.append(f"{given} holds no images")
        for path in paths:
            found.setdefault(path.parent.resolve() / path.name, Photo(path, path.relative_to(root)))
    return _without_clashes(list(found.values())), problems


def _walk(folder: Path, ignored: frozenset[Path], problems: list[str]) -> Iterator[Path]:
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        problems.append(f"cannot search {folder}: {error.strerror}")
        return
    for path in entries:
        if path.is_dir():
            if (target := path.resolve()) not in ignored:  # Ignoring its ancestors ends a loop of links.
                yield from _walk(path, ignored | {target}, problems)
        elif (path.is_file() or not path.exists()) and is_image(path):
            yield path


def _candidates(photo: Photo) -> list[Path]:
    """The stem; then with the extension; then under more and more of the folders above."""
    parts = Path(os.path.normpath(photo.path.absolute())).parts[1:]
    longer = (Path(*parts[-count:]) for count in range(len(photo.name.parts) + 1, len(parts) + 1))
    return [photo.name.with_suffix(""), photo.name, *longer]


def _without_clashes(photos: list[Photo]) -> list[Photo]:
    options = [_candidates(photo) for photo in photos]
    while True:
        claims = defaultdict(list)
        for names in options:
            # Many file systems ignore letter case and how an accent is composed.
            claims[unicodedata.normalize("NFC", str(names[0])).casefold()].append(names)
        clashing = [group for group in claims.values() if len(group) > 1 and not _are_case_twins(group)]
        if not clashing:
            return [Photo(photo.path, names[0]) for photo, names in zip(photos, options, strict=True)]
        for group in clashing:
            if all(len(names) == 1 for names in group):
                raise ValueError(f"Two inputs would share the output name {group[0][0]}. Run them separately.")
            for names in group:
                del names[: len(names) > 1]


def _are_case_twins(group: list[list[Path]]) -> bool:
    """Names such as a.jpg and a.JPG in one folder, which no parent folder would tell apart."""
    complete = all(names[0].name == names[-1].name for names in group)
    return complete and len({names[-1].parent for names in group}) == 1 and len({n[0] for n in group}) == len(group)
