"""What the Space's buttons do. Each works in a folder of its own, which is removed afterwards."""

import html
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from apdepth.mono.batch_prediction import predict_files
from apdepth.mono.photo_surfaces import PhotoSurfaces
from apdepth.mono.result_files import ResultFiles
from gradio.processing_utils import save_file_to_cache
from gradio.utils import get_upload_folder
from PIL import Image

import apdepth
from apdepth.errors import InputError
from apdepth.geometry.cameras import Intrinsics, StereoCamera
from apdepth.io.photo_search import Photo
from apdepth.io.sparse_depth import SparseDepth
from apdepth.io.videos import open_clip
from apdepth.stereo.result_files import write_result
from apdepth.stereo.rig import read_camera, read_intrinsics

MAX_MEGAPIXELS, MAX_FRAMES, MAX_FRAME_MEGAPIXELS = 64, 150, 9
_VERTICES, _PREVIEW_SIDE = 120_000, 1280


@contextmanager
def _workspace(*uploads: str | None) -> Iterator[Path]:
    """Turns bad input into a message that has no path of this server, and no markup from a file's name."""
    with tempfile.TemporaryDirectory(prefix="apdepth-") as folder:
        try:
            yield Path(folder)
        except (OSError, ValueError) as error:
            message = str(error).replace(f"{folder}/", "").replace("--sparse_depth_scale", "the units per meter")
            for upload in filter(None, uploads):
                message = message.replace(upload, Path(upload).name)
            raise gr.Error(html.escape(message), print_exception=False) from error


def _keep(path: str | Path) -> str:
    """Copy a result to Gradio's cache, which serves it and deletes it in time."""
    return save_file_to_cache(path, get_upload_folder())


def _read_upload(path: str | None, role: str) -> Image.Image:
    if not path:
        raise InputError(f"Add {role} first.")
    with Image.open(path) as header:
        if header.width * header.height > MAX_MEGAPIXELS * 1e6:
            raise InputError(f"This demo takes up to {MAX_MEGAPIXELS} megapixels.")
    return apdepth.read_image(path)


def _before_and_after(image: Image.Image, colored: Path) -> tuple[Image.Image, ...]:
    pictures = image, apdepth.read_image(colored)
    for picture in pictures:
        picture.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
        picture.info.clear()
    return pictures


def _load_all(locations: Sequence[str], load: Any) -> dict[str, Any]:
    """By the last part of each name, so that visitors see no local path."""
    if len({Path(location).name for location in locations}) < len(locations):
        raise InputError(f"The models {', '.join(locations)} must end in different names.")
    return {Path(location).name: load(location) for location in locations}


class Handlers:
    """Every model is loaded here, at the start, so a visitor can only choose among them."""

    def __init__(self, models: Sequence[str], stereo_models: Sequence[str]) -> None:
        self.pipelines = _load_all(models, apdepth.load)
        self.stereo_models = _load_all(stereo_models, apdepth.load_stereo)

    def photo(
        self, path: str | None, model: str, points: str | None = None, scale: float | None = None
    ) -> tuple[Any, ...]:
        with _workspace(path, points) as folder:
            image, photo = _read_upload(path, "a photo"), Photo(Path(str(path)), Path("photo"))
            files = ResultFiles(
                folder,
                sparse_depth=SparseDepth(Path(points), scale or None) if points else None,
                surfaces=PhotoSurfaces(mesh="glb", max_vertices=_VERTICES),
            )
            (job,) = predict_files(self.pipelines[model], [photo], files)
            if job.error:
                raise InputError(job.error)
            paths = files.paths(photo)
            if points:
                paths["depth_m"] = paths["depth_m"].rename(folder / "photo_meters.npy")
            slider = _before_and_after(image, paths.pop("depth_colored"))
            report = f"photo_pred.npy and .png hold relative depth, 0 near. {job.report}."
            return slider, _keep(paths["mesh"]), list(map(_keep, paths.values())), report

    def stereo(
        self,
        left_path: str | None,
        right_path: str | None,
        model: str,
        calibration: str | None = None,
        focal_length: float | None = None,
        baseline: float | None = None,
    ) -> tuple[Any, ...]:
        with _workspace(left_path, right_path, calibration) as folder:
            left, right = _read_upload(left_path, "the left view"), _read_upload(right_path, "the right view")
            rig = _rig(calibration, focal_length, baseline, left)
            result = apdepth.match_stereo(self.stereo_models[model], left, right)
            depth, mesh = result.depth(rig[0]) if rig else None, None
            write_result(result, depth, folder / "pair")
            if rig and depth is not None:
                mesh = str(folder / "pair_mesh.glb")
                surface = apdepth.unproject(np.where(result.occluded, 0, depth), np.asarray(left), rig[1], _VERTICES)
                apdepth.write_surface(mesh, surface, mesh=True, note="meters")
            meters = "pair_depth_m.npy and the mesh are in meters." if rig else "A calibration adds meters and a mesh."
            slider = _before_and_after(left, folder / "pair_disp_colored.png")
            return (
                slider,
                mesh and _keep(mesh),
                list(map(_keep, sorted(folder.iterdir()))),
                f"pair_disp.npy holds disparity in pixels. {meters}",
            )

    def video(self, path: str | None, model: str, _: gr.Progress = gr.Progress(track_tqdm=True)) -> str:  # noqa: B008
        with _workspace(path) as folder:
            if not path:
                raise InputError("Add a video first.")
            with open_clip(Path(path)) as clip:  # A header's length may be absent or wrong, so the frames are counted.
                for count, (frame, _time) in enumerate(islice(clip.frames, MAX_FRAMES + 1), start=1):
                    if (
                        max(count, clip.length or 0) > MAX_FRAMES
                        or frame.width * frame.height > MAX_FRAME_MEGAPIXELS * 1e6
                    ):
                        raise InputError(f"This demo takes up to {MAX_FRAMES} frames of up to 4K.")
            return _keep(apdepth.predict_video(self.pipelines[model], path, folder))


def _rig(
    calibration: str | None, focal_length: float | None, baseline: float | None, left: Image.Image
) -> tuple[StereoCamera, Intrinsics] | None:
    if not (focal_length or baseline):
        return (
            (read_camera(calibration, left.size), read_intrinsics(calibration, left.size[::-1]))
            if calibration
            else None
        )
    if calibration or not (focal_length and baseline):
        raise InputError("Give either a calibration file, or both the focal length and the baseline.")
    return StereoCamera(focal_length, baseline), Intrinsics.centered(focal_length, left.size[::-1])
