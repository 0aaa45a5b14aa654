"""Small videos for the tests."""

from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np

import apdepth
from apdepth.io.videos import open_clip

EXAMPLES = Path(__file__).parents[1] / "examples"


def photo(name, size=(160, 120)):
    return np.array(apdepth.read_image(EXAMPLES / f"{name}.jpg").resize(size))


@cache
def _wallpaper():
    noise = np.random.default_rng(0).uniform(0, 255, (48, 48, 3)).astype(np.float32)
    return cv2.resize(noise, (512, 512), interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)


def corridor(forward=0.0, turn=0.0, right=0.0, size=(160, 120)):
    """The picture and true depth of a corridor of 3x2.4x7 m, from a camera whose focal length is its width."""
    y, x = (np.indices(size[::-1]) + 0.5 - np.array(size[::-1])[:, None, None] / 2) / size[0]
    rays = np.dstack([x * np.cos(turn) + np.sin(turn), y, np.cos(turn) - x * np.sin(turn)])
    origin = np.array([right, 0, forward])
    depth = ((np.sign(rays) * [1.5, 1.2, 7] - origin) / rays).min(2)
    points = origin + rays * depth[..., None]
    places = ((points[..., :2] + points[..., 2:] * [0.5, 0.4]) * 60 % 512).astype(np.float32)
    return cv2.remap(_wallpaper(), places, None, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP), depth.astype(np.float32)


def write_video(path, frames, rate=Fraction(30), codec="libx264", matrix=None, times=None, stream=None, **options):
    """`frames` are RGB arrays or `av.VideoFrame`s, and `stream` holds attributes of the codec."""
    with av.open(path, "w", format=options.pop("format", None), options=options) as container:
        video = container.add_stream(codec, rate, {"preset": "ultrafast", "crf": "12", "x265-params": "log-level=0"})
        for index, frame in enumerate(frames):
            if isinstance(frame, np.ndarray):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame))
            if index == 0:
                for name, value in {"width": frame.width, "height": frame.height, **(stream or {})}.items():
                    setattr(video.codec_context, name, value)
                video.set_display_matrix(matrix)
            frame.pts, frame.time_base = times[index] if times else index, 1 / Fraction(rate)
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def read_video(source, right=None, **options):
    """The first view of each frame."""
    with open_clip(source, right, **options) as clip:
        return [np.array(frame.views[0], int) for frame in clip.frames]
