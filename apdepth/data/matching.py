"""A user's folder, paired by name: `rgb/a.jpg` with `depth/a.png`, or `a_left.png` with `a_right.png`."""

import posixpath
import re
from collections.abc import Sequence

from apdepth.data.task import Sample, Task
from apdepth.errors import some_of
from apdepth.io.images import IMAGE_SUFFIXES
from apdepth.io.maps import ARRAY_SUFFIXES
from apdepth.io.pairing import ROLE_WORDS, pair_names, word_pattern
from apdepth.io.roots import Root

_CALIBRATION_FILES = ("calib.txt", "calib_cam_to_cam.txt")


def _by_role(names: Sequence[str], task: Task) -> dict[str, list[str]]:
    """Sort the pictures and maps by the role words in their folders, and at either end of their names."""
    roles = {word: role for role in task.roles for word in ROLE_WORDS[role]}
    words = word_pattern(roles)
    affix = re.compile(rf"^({words})(?:[_\-. ]+|$|(?=\d))|(?:[_\-. ]+|(?<=\d))({words})$")
    groups: dict[str, list[str]] = {role: [] for role in task.roles}
    for name in names:
        path, suffix = posixpath.splitext(name.lower())
        if suffix not in IMAGE_SUFFIXES and suffix not in ARRAY_SUFFIXES:
            continue
        *folders, stem = path.split("/")
        found = [folder for folder in folders if folder in roles]
        while match := affix.search(stem):
            found.append(match[1] or match[2])
            stem = stem[: match.start()] + stem[match.end() :]
        # One letter counts only alone. Later roles are the more specific: depth/img_1.png is depth, not an image.
        found = [word for word in found if len(word) > 1] or found
        role = max((roles[word] for word in found), key=task.roles.index, default=task.roles[0])
        if suffix in ARRAY_SUFFIXES and role in task.photos:
            role = next(role for role in task.roles if role not in task.photos)
        groups[role].append(name)
    return groups


def _nearest_calibration(name: str, present: set[str]) -> str | None:
    while name:
        name = posixpath.dirname(name)
        for candidate in _CALIBRATION_FILES:
            if (path := posixpath.join(name, candidate)) in present:
                return path
    return None


def match_names(root: Root, names: Sequence[str], task: Task) -> list[Sample]:
    """Group `names` into samples. A picture or map left without its partner is an error."""
    groups, main = _by_role(names, task), task.roles[0]
    samples: dict[str, Sample] = {name: {task.main_file: name} for name in groups.pop(main)}
    for role, files in groups.items():
        partners = pair_names(list(samples), files, task.roles)
        for name, partner in partners.items():
            samples[name][f"{role}_file"] = partner
        without_role = set(samples).difference(partners) if role in task.required else set()
        for alone, lacking in ((without_role, role), (set(files).difference(partners.values()), main)):
            if alone:
                raise FileNotFoundError(
                    f"in {root}, {len(alone)} file(s) have no {lacking} file of a matching name: "
                    f"{some_of(sorted(alone))}. For a published dataset, name its source. Otherwise, put the files in "
                    f"folders named {' and '.join(task.required)}, or write a metadata.jsonl."
                )
    if task.name == "stereo":
        present = set(names)
        for name, sample in samples.items():
            sample["calibration_file"] = _nearest_calibration(name, present)
    return list(samples.values())
