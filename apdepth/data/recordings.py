"""RGB-D recordings in the style of TUM's (Sturm et al., IROS 2012), whose color and depth frames pair by time."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from apdepth.data.task import Sample
from apdepth.errors import InputError
from apdepth.io.lists import clean_path, numbered_lines
from apdepth.io.pairing import ROLE_WORDS, pair_times, timestamp_of
from apdepth.io.roots import Root

Frames = list[tuple[float, str]]
_TOLERANCE_SECONDS, _TUM_SCALE = 0.02, 5000
# Many recordings borrow the layout and store millimeters, so only the published sequences' names bring the scale.
_TUM_NAME = re.compile(r"rgbd_(dataset_freiburg|bonn)")
_FRAME = re.compile(r"(\d+\.?\d*(?:e\+?\d+)?)[\s,;]+(.+\.[a-z]\w+)", re.IGNORECASE)


def _paired(root: Root, folder: str, images: Frames, maps: Frames, header: str = "") -> list[Sample]:
    """A sensor drops frames, so one without a partner is left out."""
    pairs = pair_times([time for time, _ in images], [time for time, _ in maps], _TOLERANCE_SECONDS)
    if not pairs or 2 * len(pairs) < min(len(images), len(maps)):
        raise InputError(
            f"in {root.path / folder}, only {len(pairs)} of {len(images)} images have a depth map within "
            f"{_TOLERANCE_SECONDS} s. If the two clocks differ, pair the files in a metadata.jsonl."
        )
    scale = {"default_scale": _TUM_SCALE} if _TUM_NAME.search(f"{root}/{folder} {header}") else {}
    return [{"image_file": images[one][1], "depth_file": maps[other][1]} | scale for one, other in pairs.items()]


def _listed_frames(root: Root, name: str) -> Frames:
    """Empty for a file that is no list of times and paths."""
    lines = [_FRAME.fullmatch(line) for _, line in numbered_lines(root.open(name))]
    frames = [(float(line[1]), posixpath.join(posixpath.dirname(name), clean_path(line[2]))) for line in lines if line]
    return sorted(frames) if len(frames) >= len(lines) - 1 else []  # A header may lack its #.


def listed_by_time(root: Root, names: Sequence[str]) -> dict[str, list[Sample]]:
    """The samples of each folder that has an `rgb.txt` and a `depth.txt`, by the start that its files' names share."""
    samples = {}
    for name in names:
        folder, _, file = name.rpartition("/")
        if file in ("rgb.txt", "color.txt") and root.locate(depth_list := posixpath.join(folder, "depth.txt")):
            images, maps = _listed_frames(root, name), _listed_frames(root, depth_list)
            if images and maps:
                header = root.open(name).read(200).decode(errors="replace")
                samples[name.removesuffix(file)] = _paired(root, folder, images, maps, header)
    return samples


def named_by_time(root: Root, images: Sequence[str], maps: Sequence[str]) -> list[Sample]:
    """Empty unless every file is named after its time."""
    words = {*ROLE_WORDS["image"], *ROLE_WORDS["depth"]}
    recordings: dict[str, tuple[Frames, Frames]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((images, maps)):
        for name in names:
            if (time := timestamp_of(name)) is None:
                return []
            folder = "/".join(part for part in name.split("/")[:-1] if part.lower() not in words)
            recordings[folder][side].append((time, name))
    samples = []
    for folder, (image_frames, map_frames) in recordings.items():
        samples += _paired(root, folder, sorted(image_frames), map_frames)
    return samples
