"""`apdepth.predict_video`: a video's depth, written to an output folder."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from apdepth.errors import InputError
from apdepth.extras import require_extra
from apdepth.inference.video import VideoModel, clip_depth
from apdepth.io.videos import VideoSource, open_clip, source_label, source_path
from apdepth.results.depth_map import DepthMap
from apdepth.results.folder import OutputFolder
from apdepth.results.outputs import Outputs


def predict_video(
    pipeline: VideoModel,
    source: VideoSource,
    output_dir: str | PathLike[str],
    *,
    outputs: Sequence[str] | Outputs = (),
    save_depth: bool = False,
    color_map: str | None = None,
    right: VideoSource | None = None,
    stereo: bool | None = None,
    points: Any = None,
    fps: float | Fraction | None = None,
    max_seconds: float | None = None,
    progress: Callable[[int, int | None], object] | None = None,
    skip_existing: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write `<stem>_depth.mp4` and `<stem>_depth.json`, and return the video's path.

    Meters, where they are known, also go to `<stem>_depth_m/`, unless the source is live. A live source is recorded
    until it ends, `max_seconds` pass or Ctrl-C is pressed.

    Args:
        pipeline: The `model` of `iter_video_depth`, which also describes the arguments that are not listed here.
        outputs: Each gets a folder `<stem>_<output>/` of numbered files. `"disparity"` also gives a gray clip.
        save_depth: Add the output `"depth_npy"`.
        color_map: A matplotlib color map; by default Spectral.
        progress: Called with the frames done and their total, if it is known, in place of a progress bar.
        skip_existing: Keep what the same input, model and settings made.
        overwrite: Replace another input's results, and files that apdepth did not write.

    Example:
        ```python
        apdepth.predict_video("mini", "clip.mov", "output", outputs=["disparity"], max_seconds=10)
        ```
    """
    require_extra("video")
    from apdepth.results.video_files import VideoFiles, video_paths

    chosen = outputs if isinstance(outputs, Outputs) else Outputs(outputs)
    Outputs(["depth_colored"], color_map := color_map or chosen.color_map)  # A bad name fails before any work.
    with open_clip(source, right, rate=fps, max_seconds=max_seconds) as clip:
        depth = clip_depth(clip, source_label(source), pipeline, right is not None, stereo, points, options)
        added = {"depth_npy": save_depth, "depth_m": depth.gives_meters and not clip.is_live}
        chosen = replace(chosen, names=[*chosen.names, *filter(added.get, added)], color_map=color_map)
        if "depth_m" in chosen.names and not depth.gives_meters:
            raise InputError("depth_m needs a measured distance or a stereo calibration")

        name, (model, settings) = _name(source, clip.is_live), depth.identity()
        paths = video_paths(name, chosen, depth.may_rectify)
        entry = OutputFolder(output_dir, "video", overwrite).entry(
            name,
            inputs=[source_path(one) or str(one) for one in (source, right) if one is not None],
            model=model,
            settings=settings | vars(chosen) | {"fps": fps, "max_seconds": max_seconds},
            files=paths,
        )
        if skip_existing and source_path(source) and entry.is_current():
            return Path(output_dir, paths[0])

        total = min(filter(None, [clip.length, round((max_seconds or 0) * clip.rate)]), default=None)
        results = _reported(depth.results(), None if clip.is_live else total, progress)
        failures: list[InputError] = []
        with entry.writing() as scratch, VideoFiles(scratch, name, chosen, clip.rate, depth.may_rectify) as files:
            if clip.is_live:  # What it gave cannot be had again, so that is kept however it ends.
                with suppress(KeyboardInterrupt):
                    files.add(_until_stopped(results, failures))
            else:
                files.add(results)
            if not files.frames:
                raise failures[0] if failures else InputError(f"{source_label(source)} gave no frames")
            files.finish()
    if failures:
        raise InputError(f"{failures[0]}. The frames until then are in {Path(output_dir, paths[0])}")
    return Path(output_dir, paths[0])


def _until_stopped(results: Iterator[DepthMap], failures: list[InputError]) -> Iterator[DepthMap]:
    try:
        with suppress(KeyboardInterrupt):
            yield from results
    except InputError as error:
        failures.append(error)


def _name(source: VideoSource, is_live: bool) -> str:
    """A recording has its time in its name, and nothing of its address."""
    if path := source_path(source):
        return path.resolve().name if path.is_dir() else path.stem
    label = source_label(source)
    if is_live:
        return f"{'stream' if '://' in label else label.replace(' ', '')}_{datetime.now():%Y%m%d-%H%M%S}"
    return re.sub(r"[^\w.-]", "_", Path(label).stem)


def _reported(
    results: Iterator[DepthMap], total: int | None, progress: Callable[[int, int | None], object] | None
) -> Iterator[DepthMap]:
    for done, result in enumerate(tqdm(results, total=total, unit="frame", disable=progress is not None), start=1):
        if progress is not None:
            progress(done, total and max(total, done))
        yield result
