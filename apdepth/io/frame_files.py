"""Folders with one file for each frame: their order, their times, and the partner of each in another folder."""

import re
import statistics
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from apdepth.errors import InputError
from apdepth.io.pairing import pair_names, pair_times, timestamp_of
from apdepth.io.photo_search import find_photos

_UNIX_TIME = 1e8
_SHORTEST_PERIOD = 0.002
_SPARE_FILES = 2


def frame_files(folder: Path) -> list[Path]:
    photos, problems = find_photos([folder])
    if files := [photo.path for photo in photos if photo.path.parent == folder]:
        return in_frame_order(files)
    raise InputError(problems[0] if problems else f"{folder} holds frames only in its sub-folders. Name one of those.")


def in_frame_order(files: Iterable[Path]) -> list[Path]:
    """By the numbers in their names. `1.25` is a decimal, unless names such as `1.1` and `1.10` show a counter."""

    def keys(number: str) -> dict[Path, tuple[str | Decimal, ...]]:
        split = {file: re.split(f"({number})", file.stem.lower(), flags=re.ASCII) for file in files}
        return {file: tuple(Decimal(p) if i % 2 else p for i, p in enumerate(parts)) for file, parts in split.items()}

    files = sorted(files)
    decimal, whole = keys(r"\d+(?:\.\d+)?"), keys(r"\d+")
    order = decimal if len(set(decimal.values())) >= len(set(whole.values())) else whole
    return sorted(files, key=order.__getitem__)


def timestamps(files: Sequence[Path]) -> list[float] | None:
    """The seconds that name the files, if they all have them. `shot1.001` is a counter."""
    times = []
    for file in files:
        time = timestamp_of(file.name)
        if time is None or not (time > _UNIX_TIME or file.name[0].isdigit()):
            return None
        times.append(time)
    return times if all(later - earlier >= _SHORTEST_PERIOD for earlier, later in pairwise(times)) else None


def typical_period(times: Sequence[float]) -> float:
    return statistics.median([later - earlier for earlier, later in pairwise(times)] or [1 / 30])


def last_numbers(files: Sequence[Path]) -> list[int] | None:
    """The last number in each name, if that tells them all apart."""
    numbers = [int(found[-1]) for file in files if (found := re.findall("[0-9]+", file.stem))]
    return numbers if len(set(numbers)) == len(files) else None


def partner_files(frames: Sequence[Path], others: Sequence[Path], roles: Iterable[str]) -> dict[int, Path]:
    """Positions in `frames` with their file among `others`: by timestamp, else by name, else by frame number."""
    frame_times, other_times = timestamps(frames), timestamps(others)
    if frame_times and other_times:
        pairs = pair_times(frame_times, other_times, min(0.05, max(0.02, typical_period(frame_times) / 2)))
        return {position: others[partner] for position, partner in pairs.items()}
    names = pair_names([file.name for file in frames], [file.name for file in others], roles)
    if names:
        by_name = {file.name: file for file in others}
        return {index: by_name[names[file.name]] for index, file in enumerate(frames) if file.name in names}
    by_number = dict(zip(last_numbers(others) or [], others, strict=False))
    return {index: by_number[number] for index, number in enumerate(last_numbers(frames) or []) if number in by_number}


def _from_first_frame(stamps: list[float], rate: float, length: int | None, folder: Path) -> list[float]:
    """A video file has no Unix time. Only a sensor that ran just as long can be taken to have started with it."""
    span, seconds = stamps[-1] - stamps[0], ((length or 1) - 1) / rate
    if length and abs(span - seconds) > max(typical_period(stamps), 1 / rate) * _SPARE_FILES:
        raise InputError(
            f"the files in {folder} span {span:.2f} s and the video {seconds:.2f} s, so it is unclear which goes with "
            "its first frame. Name them by frame number, or by seconds from the first frame, such as 0.100"
        )
    return [time - stamps[0] for time in stamps]


def files_by_frame(
    files: Sequence[Path], frames: Sequence[Path], rate: float, length: int | None
) -> Callable[[int, float], Path | None]:
    """A function from a frame's position and seconds to its sensor file. `frames` is empty for a video file."""
    folder, files = files[0].parent, in_frame_order(set(files) - set(frames))
    if not frames and (stamps := timestamps(files)):
        times = _from_first_frame(stamps, rate, length, folder) if stamps[0] > _UNIX_TIME else stamps

        def nearest(_: int, time: float) -> Path | None:
            position = bisect_left(times, time - 0.5 / rate)
            return files[position] if position < len(times) and times[position] < time + 0.5 / rate else None

        return nearest

    paired = partner_files(frames, files, ("image", "depth")) if frames else {}
    if not frames and (numbers := last_numbers(files)):
        # A count starts at 0, or at 1 as FFmpeg's does, unless there is a file for every frame.
        first = min(numbers) if min(numbers) == 1 or len(files) == length else 0
        if length is None or max(numbers) - first <= length + _SPARE_FILES:
            paired = {number - first: file for number, file in zip(numbers, files, strict=True)}
    if not paired:
        raise InputError(
            f"the files in {folder} do not pair up with the frames. Name each by its frame's number, name or timestamp."
        )
    return lambda position, _: paired.get(position)
