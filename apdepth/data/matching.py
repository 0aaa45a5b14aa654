"""A user's folder, paired by name: `rgb/a.jpg` with `depth/a.png`, or `a_left.png` with `a_right.png`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from apdepth.data.task import Sample, Task
from apdepth.errors import InputError, some_of
from apdepth.io.images import IMAGE_SUFFIXES
from apdepth.io.maps import ARRAY_SUFFIXES
from apdepth.io.roots import Root

_CALIBRATION_FILES = ("calib.txt", "calib_cam_to_cam.txt")


class _Classifier:
    """Splits a path into its role and the rest, which the files of one sample share."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.roles = {word: role for role, words in task.roles.items() for word in words}
        words = "|".join(sorted(self.roles, key=len, reverse=True))
        self.affix = re.compile(rf"^({words})(?:[_\-. ]+|$|(?=\d))|[_\-. ]+({words})$")
        self.rank = list(task.roles).index

    def __call__(self, stem: str, suffix: str) -> tuple[str, str]:
        *folders, name = stem.lower().split("/")
        words = [folder for folder in folders if folder in self.roles]
        while affix := self.affix.search(name):
            words.append(affix[1] or affix[2])
            name = name[: affix.start()] + name[affix.end() :]
        # Later roles are the more specific ones: depth/img_1.png is depth, and depth/1_mask.png a mask.
        role = max((self.roles[word] for word in words), key=self.rank, default=self.task.required[0])
        if suffix in ARRAY_SUFFIXES and role in self.task.photos:
            role = next(role for role in self.task.roles if role not in self.task.photos)
        return role, "/".join([*(folder for folder in folders if folder not in self.roles), name])


def _nearest_calibration(name: str, present: set[str]) -> str | None:
    while name:
        name = posixpath.dirname(name)
        for candidate in _CALIBRATION_FILES:
            if (path := posixpath.join(name, candidate)) in present:
                return path
    return None


def match_names(root: Root, names: Sequence[str], task: Task) -> list[Sample]:
    """Group `names` into samples. A picture or map left without its partner is an error."""
    classify = _Classifier(task)
    groups: dict[str, Sample] = defaultdict(dict)
    for name in names:
        stem, suffix = posixpath.splitext(name)
        if suffix.lower() in IMAGE_SUFFIXES | ARRAY_SUFFIXES:
            role, key = classify(stem, suffix.lower())
            if (other := groups[key].setdefault(f"{role}_file", name)) != name:
                raise InputError(
                    f"in {root}, both {other} and {name} look like the {role} of one sample. "
                    f"Put the files in folders named {' and '.join(task.required)}, or write a metadata.jsonl."
                )
    samples = list(groups.values())
    for role in task.required:
        if alone := [next(iter(sample.values())) for sample in samples if f"{role}_file" not in sample]:
            raise FileNotFoundError(
                f"in {root}, {len(alone)} file(s) have no {role} file of a matching name: {some_of(alone)}. "
                "For a published dataset, name its source; for other layouts, write a metadata.jsonl."
            )
    if task.name == "stereo":
        present = set(names)
        for sample in samples:
            sample["calibration_file"] = _nearest_calibration(sample[task.main_file], present)
    return samples
