"""Depth for a video, streamed in constant memory."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from os import PathLike
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from apdepth.geometry.maps import resize_map
from apdepth.inference.models import Model, pipeline_for
from apdepth.io.atomic import atomic_file, atomic_folder
from apdepth.io.color import colorize
from apdepth.io.videos import open_clip, video_writer
from apdepth.mono.temporal_smoothing import TemporalSmoother
from apdepth.results.depth_map import DepthMap

COLOR_RANGE = (-0.1, 1.1)
"""A little wider than a shot's first frame, for what comes nearer or goes farther."""
MEANING = "relative depth, larger is farther, with one unknown scale and shift for each shot"


def iter_video_depth(
    source: str | PathLike[str],
    model: Model = None,
    *,
    processing_resolution: int | None = None,
    fps: Fraction | None = None,
) -> Iterator[DepthMap]:
    """The depth of each frame of a video or a folder of frames, on one scale through each shot."""
    pipeline, smoother = pipeline_for(model), TemporalSmoother()
    with open_clip(Path(source), fps) as clip:
        for image, time in clip.frames:
            pixels, size = pipeline.image_processor.preprocess(
                image, pipeline.resolution(processing_resolution), "bilinear"
            )
            own = pipeline.predict_prepared([pixels], output_disparity=True)[0].cpu().numpy()
            relative, disparity = smoother(pixels.movedim(0, -1).contiguous().numpy(), *own)
            fields = {"time": float(time), "shot": smoother.shot, "has_true_shape": pipeline.has_true_zero}
            yield DepthMap.from_disparity(disparity, image=image, relative=resize_map(relative, size), **fields)


def predict_video(
    pipeline: Model,
    source: str | PathLike[str],
    output_dir: str | PathLike[str],
    *,
    save_depth: bool = False,
    color_map: str = "Spectral",
    processing_resolution: int | None = None,
    fps: Fraction | None = None,
) -> Path:
    """Write `<stem>_depth.mp4` and `.json` for a video or a folder of frames, and return the video's path.

    With `save_depth`, `<stem>_depth_npy/` also gets each frame's float32 map.
    """
    source, shot_starts = Path(source), [0]
    prefix = Path(output_dir) / f"{source.resolve().name if source.is_dir() else source.stem}_depth"
    results = iter_video_depth(source, pipeline, processing_resolution=processing_resolution, fps=fps)
    with ExitStack() as stack:
        clip = stack.enter_context(open_clip(source, fps))
        maps = stack.enter_context(atomic_folder(Path(f"{prefix}_npy"))) if save_depth else None
        add_frame = stack.enter_context(video_writer(Path(f"{prefix}.mp4"), clip.rate, MEANING))
        for index, result in enumerate(tqdm(results, total=clip.length, unit="frame")):
            add_frame(colorize(result.relative, *COLOR_RANGE, color_map), Fraction(result.time or 0))
            if maps:
                np.save(maps / f"{index:06}.npy", result.relative)
            if result.shot == len(shot_starts):
                shot_starts.append(index)
    record = {"values": MEANING, "frames": index + 1, "shot_starts": shot_starts, "colour_range": COLOR_RANGE}
    with atomic_file(Path(f"{prefix}.json")) as scratch:
        scratch.write_text(json.dumps(record, indent=2) + "\n")
    return Path(f"{prefix}.mp4")
