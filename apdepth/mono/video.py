"""Depth for a video, streamed in constant memory."""

import json
from contextlib import ExitStack
from fractions import Fraction
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tqdm.auto import tqdm

from apdepth.io.atomic import atomic_file, atomic_folder
from apdepth.io.background import in_background
from apdepth.io.color import colorize
from apdepth.io.videos import open_clip, video_writer
from apdepth.mono.image_processor import Size, resize
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.steadying import Steadier

COLOR_RANGE = (-0.1, 1.1)
"""A little wider than a shot's first frame, for what comes nearer or goes farther."""
MEANING = "relative depth, larger is farther, with one unknown scale and shift for each shot"


def predict_video(
    pipeline: ApDepthPipeline,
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
    source, resolution = Path(source), pipeline.resolution(processing_resolution)
    prefix = Path(output_dir) / f"{source.resolve().name if source.is_dir() else source.stem}_depth"
    steady, shot_starts, count = Steadier(), [0], 0

    def prepare(frame: tuple[Image.Image, Fraction]) -> tuple[torch.Tensor, Size, Fraction]:
        return *pipeline.image_processor.preprocess(frame[0], resolution, "bilinear"), frame[1]

    with ExitStack() as stack:
        clip = stack.enter_context(open_clip(source, fps))
        maps = stack.enter_context(atomic_folder(Path(f"{prefix}_npy"))) if save_depth else None
        add_frame = stack.enter_context(video_writer(Path(f"{prefix}.mp4"), clip.rate, MEANING))
        for pixels, size, time in tqdm(in_background(prepare, clip.frames), total=clip.length, unit="frame"):
            own = pipeline.predict_prepared([pixels])[0][0].cpu().numpy()
            steadied = steady(pixels.movedim(0, -1).contiguous().numpy(), own)
            depth = resize(torch.from_numpy(steadied)[None, None], size)[0, 0].numpy()
            add_frame(colorize(depth, *COLOR_RANGE, color_map), time)
            if maps:
                np.save(maps / f"{count:06}.npy", depth)
            if steady.shot == len(shot_starts):
                shot_starts.append(count)
            count += 1
    record = {"values": MEANING, "frames": count, "shot_starts": shot_starts, "colour_range": COLOR_RANGE}
    with atomic_file(Path(f"{prefix}.json")) as scratch:
        scratch.write_text(json.dumps(record, indent=2) + "\n")
    return Path(f"{prefix}.mp4")
