"""Finding the photos in files and folders, and giving each an output name of its own."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from apdepth.io.images import is_image
from apdepth.io.pairing import folded_name
from apdepth.io.roots import walk_files

# The second form is what apdepth 0.2 and earlier wrote.
_RESULT_MARK = re.compile(
    rb"tEXtSoftware\0apdepth|"
    rb"tEXtDescription\0(relative depth[:,] |disparity in 1/256 pixels;|disparity, as col|255 where the right view)"
)


@dataclass(frozen=True)
class Photo:
    path: Path
    name: Path
    """Relative, and unique among the photos found together. Output files add their ending to it."""


def is_result(path: Path) -> bool:
    """Whether a file is a picture that apdepth wrote, wherever it has been moved since."""
    if path.parent.name == "worst" and (path.parent.parent / "per_image.csv").exists():
        return True
    if path.suffix.lower() != ".png":
        return False
    try:
        with path.open("rb") as file:
            return bool(_RESULT_MARK.search(file.read(512)))
    except OSError:
        return False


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
        paths = _search(given, ignored, problems) if given.is_dir() else [given]
        if not paths:
            problems.append(f"{given} holds no images, apart from any that apdepth wrote")
        for path in paths:
            found.setdefault(path.parent.resolve() / path.name, Photo(path, path.relative_to(root)))
    return _without_clashes(list(found.values())), problems


def _search(folder: Path, ignored: frozenset[Path], problems: list[str]) -> list[Path]:
    def note(error: OSError) -> None:
        problems.append(f"cannot search {error.filename}: {error.strerror}")

    paths = (folder / name for name in walk_files(folder, lambda path: path.resolve() in ignored, note))
    # A broken link is kept, so that it is reported.
    return [path for path in paths if (path.is_file() or not path.exists()) and is_image(path) and not is_result(path)]


def _candidates(photo: Photo) -> list[Path]:
    """The stem; then with the extension; then under more and more of the folders above."""
    parts = (photo.path.parent.resolve() / photo.path.name).parts[1:]
    longer = (Path(*parts[-count:]) for count in range(len(photo.name.parts) + 1, len(parts) + 1))
    return [photo.name.with_suffix(""), photo.name, *longer]


def _clash(group: list[list[Path]]) -> bool:
    # Photos whose whole paths differ only in case are on a file system that tells such names apart.
    same_path = len({folded_name(names[-1]) for names in group}) == 1
    return not (same_path and len({names[0] for names in group}) == len(group))


def _without_clashes(photos: list[Photo]) -> list[Photo]:
    options = [_candidates(photo) for photo in photos]
    while True:
        claims = defaultdict(list)
        for names in options:
            claims[folded_name(names[0])].append(names)
        clashing = [names for group in claims.values() if _clash(group) for names in group if len(names) > 1]
        if not clashing:
            return [Photo(photo.path, names[0]) for photo, names in zip(photos, options, strict=True)]
        for names in clashing:
            del names[0]
