"""Videos and folders of frames, read and written one frame at a time."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from apdepth.errors import InputError
from apdepth.io.atomic import atomic_file
from apdepth.io.images import read_image
from apdepth.io.photo_search import find_photos

_DEFAULT_RATE = Fraction(30)
_TICK = Fraction(1, 90_000)


@dataclass(frozen=True)
class Clip:
    """`frames` yields each upright picture with its time in seconds. `length` is `None` if the file does not say."""

    frames: Iterator[tuple[Image.Image, Fraction]]
    rate: Fraction
    length: int | None


@contextmanager
def open_clip(path: Path, rate: Fraction | None = None) -> Iterator[Clip]:
    """A video file, or a folder of frames at `rate` in the order of their numbers."""
    if path.is_dir():
        files, rate = _frame_files(path), rate or _DEFAULT_RATE
        yield Clip(((read_image(file), index / rate) for index, file in enumerate(files)), rate, len(files))
        return
    if rate is not None:
        raise InputError(f"{path} has its own frame rate; a rate is for a folder of frames")
    with path.open("rb") as file:
        try:  # A playlist could otherwise make FFmpeg read other files or addresses.
            container = av.open(file, "r", options={"protocol_whitelist": "none"})
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"cannot read {path}: it is damaged or not a video ({error.strerror})") from error
        with container:
            if not container.streams.video:
                raise InputError(f"cannot read {path}: it has no video stream")
            stream = container.streams.video[0]
            rate = Fraction(stream.guessed_rate or _DEFAULT_RATE)
            yield Clip(_decode(path, container, rate), rate, stream.frames or None)


def _frame_files(folder: Path) -> list[Path]:
    photos, problems = find_photos([folder])
    if files := [photo.path for photo in photos if photo.path.parent == folder]:
        return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name.lower()))
    raise InputError(problems[0] if problems else f"{folder} holds frames only in its sub-folders. Name one of those.")


def _decode(
    path: Path, container: av.container.InputContainer, rate: Fraction
) -> Iterator[tuple[Image.Image, Fraction]]:
    stream, count, start, time = container.streams.video[0], 0, None, -1 / rate
    try:
        for count, frame in enumerate(container.decode(stream), start=1):  # noqa: B007
            stamp = time + 1 / rate if frame.pts is None else frame.pts * (stream.time_base or 1 / rate)
            start = stamp if start is None else start
            time = stamp - start if stamp - start > time else time + 1 / rate
            width = round(frame.width * (stream.sample_aspect_ratio or 1))
            yield Image.fromarray(np.rot90(frame.to_ndarray(format="rgb24", width=width), frame.rotation // 90)), time
    except av.FFmpegError as error:
        raise InputError(f"cannot read {path}: it is damaged after frame {count} ({error.strerror})") from error
    promised = (stream.duration or 0) * (stream.time_base or 0)
    if count == 0 or (count < stream.frames and time + 1 / rate < 0.95 * promised):
        raise InputError(f"cannot read {path}: it is cut short, and ends after {count} frames")


@contextmanager
def video_writer(path: Path, rate: Fraction, note: str) -> Iterator[Callable[[Image.Image, Fraction], None]]:
    """Yield a function that adds a picture at a time. The H.264 file appears when the block succeeds."""
    with atomic_file(path) as scratch, av.open(scratch, "w", format="mp4") as container:
        container.metadata["comment"] = note
        stream = container.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast"}, time_base=_TICK)

        def add(picture: Image.Image, time: Fraction) -> None:
            if not stream.codec_context.is_open:  # Players expect halved chroma, which needs even sides.
                stream.width, stream.height = (side + side % 2 for side in picture.size)
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = round(time / _TICK), _TICK
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())
