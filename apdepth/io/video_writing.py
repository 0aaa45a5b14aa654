"""Writing an H.264 video, one picture at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

_TICK = Fraction(1, 90_000)
_BT709 = 1


@contextmanager
def video_writer(path: Path, rate: Fraction, note: str) -> Iterator[Callable[[Image.Image, float], None]]:
    """Yield a function that adds a picture at a time in seconds. The file says that it is BT.709."""
    # FFmpeg would take a path with a colon for an address.
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = note
        stream = container.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast"}, time_base=_TICK)
        codec, last_tick = stream.codec_context, -1
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG

        def add(picture: Image.Image, time: float) -> None:
            nonlocal last_tick
            # Players expect halved chroma, which needs even sides.
            pixels = np.asarray(picture.convert("RGB"))
            pixels = np.pad(pixels, [(0, picture.height % 2), (0, picture.width % 2), (0, 0)], "edge")
            if not codec.is_open:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(
                stream.width,
                stream.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            last_tick = max(last_tick + 1, round(time / _TICK))
            frame.pts, frame.time_base = last_tick, _TICK
            container.mux(stream.encode(frame))

        yield add
        if codec.is_open:
            container.mux(stream.encode())
