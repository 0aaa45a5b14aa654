"""A user's folder, paired by name: `rgb/a.jpg` with `depth/a.png`, or `a_left.png` with `a_right.png`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from apdepth.data.recordings import listed_by_time, named_by_time
from apdepth.data.skipping import without_results
from apdepth.data.task import Sample, Task
from apdepth.errors import some_of
from apdepth.io.images import IMAGE_SUFFIXES
from apdepth.io.maps import ARRAY_SUFFIXES
from apdepth.io.pairing import ROLE_WORDS, pair_names, word_pattern
from apdepth.io.roots import Root

_USUAL_NAMES = ("calib.txt", "calib_cam_to_cam.txt")
_CALIBRATION_NAME = re.compile(
    r"(calib|calibration|calib_cam_to_cam|rig)\.txt|(left|right)\.ya?ml|"
    r"(.*calib.*|.*camera_info.*|camchain.*|rig|(in|ex)trinsics)\.(ya?ml|xml|json|npz)",
    re.IGNORECASE,
)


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


def _calibrations(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The calibration files of each folder that has any."""
    found = defaultdict(list)
    for name in names:
        folder, _, file = name.rpartition("/")
        if _CALIBRATION_NAME.fullmatch(file):
            found[folder].append(name)
    # Several files are the parts of one calibration, unless one of them has the usual name.
    usual = {folder: [name for name in files if name.endswith(_USUAL_NAMES)][:1] for folder, files in found.items()}
    return {folder: tuple(usual[folder] or files) for folder, files in found.items()}


def _add_calibrations(samples: dict[str, Sample], names: Sequence[str]) -> None:
    by_folder = _calibrations(names)
    for name, sample in samples.items():
        while name and (name := name.rpartition("/")[0]) not in by_folder:
            pass
        sample["calibration_file"] = by_folder.get(name)


def _require_partners(root: Root, alone: set[str], lacking: str, task: Task) -> None:
    if alone:
        raise FileNotFoundError(
            f"in {root}, {len(alone)} file(s) have no {lacking} file of a matching name: {some_of(sorted(alone))}. "
            "For a published dataset, name its source. Otherwise, put the files in folders named "
            f"{' and '.join(task.required)}, or write a metadata.jsonl."
        )


def match_names(root: Root, names: Sequence[str], task: Task) -> list[Sample]:
    """Group `names` into samples. A picture or map left without its partner is an error."""
    names = without_results(root, names)
    listed = listed_by_time(root, names) if task.name == "depth" else {}
    recordings = tuple(listed)
    groups, main = _by_role([name for name in names if not name.startswith(recordings)], task), task.roles[0]
    samples: dict[str, Sample] = {name: {task.main_file: name} for name in groups.pop(main)}
    for role, files in groups.items():
        partners = pair_names(list(samples), files, task.roles)
        if (
            role == "depth"
            and 2 * len(partners) < len(samples)
            and (timed := named_by_time(root, list(samples), files))
        ):
            samples = {sample[task.main_file]: sample for sample in timed}
            continue
        for name, partner in partners.items():
            samples[name][f"{role}_file"] = partner
        if role in task.required:
            _require_partners(root, set(samples).difference(partners), role, task)
        _require_partners(root, set(files).difference(partners.values()), main, task)
    if task.name == "stereo":
        _add_calibrations(samples, names)
    return [*(sample for recording in listed.values() for sample in recording), *samples.values()]
