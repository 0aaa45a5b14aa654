"""The pairs of photos in a left and a right folder."""

from dataclasses import dataclass
from pathlib import Path

from apdepth.errors import InputError
from apdepth.io.pairing import pair_names
from apdepth.io.photo_search import Photo, find_photos


@dataclass(frozen=True)
class PhotoPair:
    left: Photo
    right: Photo


def find_pairs(left: Path, right: Path, output_dir: Path | None = None) -> tuple[list[PhotoPair], list[str]]:
    """The pairs in two files or two folders, and a message for each photo that has no partner."""
    outputs = [output_dir] if output_dir else []
    (lefts, left_problems), (rights, right_problems) = (find_photos([side], outputs) for side in (left, right))
    if not (lefts and rights):
        raise InputError("; ".join(left_problems + right_problems))
    if left.is_dir() != right.is_dir():
        raise InputError(f"give two images or two folders, not one of each: {left} and {right}")
    if not left.is_dir():
        if left.samefile(right):
            raise InputError(f"{left} is given for both cameras")
        return [PhotoPair(lefts[0], rights[0])], []
    if len({folder.resolve() for folder in (left, right, *outputs)}) < 2 + len(outputs):
        raise InputError("the left images, the right images and the results each need a folder of their own")

    by_left = {photo.path.relative_to(left).as_posix(): photo for photo in lefts}
    by_right = {photo.path.relative_to(right).as_posix(): photo for photo in rights}
    partners = pair_names(list(by_left), list(by_right), ("left", "right"))
    pairs = [PhotoPair(by_left.pop(one), by_right.pop(other)) for one, other in partners.items()]
    unpaired = [
        f"{photo.path} has no partner of the same name in {other}"
        for alone, other in ((by_left, right), (by_right, left))
        for photo in alone.values()
    ]
    return pairs, left_problems + right_problems + unpaired
