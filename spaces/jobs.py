"""What a visitor asks for. A job is a value, so a result can be kept under it and can never be taken for another's."""

import logging
import os
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numerals
import numpy as np
from PIL import Image

import apdepth
from apdepth import DepthMap, InputError

MAX_MEGAPIXELS, MAX_FRAME_MEGAPIXELS = 64, 9
MAX_FRAMES, _SHOWN_SIDE = 150, 1024
_DEFAULT_MODELS = {
    "APDEPTH_MODELS": "mini, large, open, da2-small, da2-base, da2-large",
    "APDEPTH_STEREO_MODELS": "mini",
}
LAYOUTS = {"Two views, side by side": "side_by_side", "Two views, one above the other": "over_under"}
SQUEEZED = {"Two half-width views, side by side": "half_width", "Two half-height views, one above": "half_height"}
STEREO_EXTRAS = DISPARITY, OCCLUSION, RECTIFIED = "Disparity in pixels", "Occlusion mask", "Rectified left view"
_ONE_JOB = Lock()


def offered(variable: str) -> dict[str, str]:
    """The models that a visitor may choose, by the last part of each name, so that no local path shows."""
    listed = os.environ.get(variable) or _DEFAULT_MODELS[variable]
    locations = [name.strip() for name in listed.split(",") if name.strip()]
    if len(models := {Path(location).name: location for location in locations}) < len(locations):
        raise InputError(f"The models {listed} must end in different names.")
    return models


@cache
def _load(load: Callable[..., Any], location: str) -> Any:
    # Outside its decorated functions, ZeroGPU only pretends to have a GPU.
    device = "cpu" if os.environ.get("SPACES_ZERO_GPU") else None
    try:
        return load(location, device=device)
    except (InputError, OSError) as error:
        logging.error("%s", error)  # It names this server's folders.
        raise InputError(f'This server could not load {Path(location).name}. Choose another under "Model".') from error


def _load_monocular(location: str, device: str | None) -> Any:
    """A bundled model stays a name, by which `apdepth.predict` runs it on the fastest runtime."""
    if device or location not in ("mini", "large", "open"):
        return apdepth.load(location, device=device)
    apdepth.predict(Image.new("RGB", (32, 32)), location, processing_resolution=32)  # This loads it.
    return location


def pipeline(name: str = "") -> Any:
    return _load(_load_monocular, _location("APDEPTH_MODELS", name))


def stereo_model(name: str = "") -> Any:
    return _load(apdepth.load_stereo, _location("APDEPTH_STEREO_MODELS", name))


def _location(variable: str, name: str) -> str:
    """Without a name, that of the first model."""
    models = offered(variable)
    return models[name or next(iter(models))]


def checked(path: str | None, role: str) -> Path:
    if not path:
        raise InputError(f"Add {role} first.")
    try:
        with Image.open(path) as header:
            pixels = header.width * header.height
    except (OSError, Image.DecompressionBombError):
        return Path(path)  # `apdepth.read_image` says what is wrong with it.
    if pixels > MAX_MEGAPIXELS * 1e6:
        raise InputError(f"This demo takes up to {MAX_MEGAPIXELS} megapixels, and {role} has {pixels / 1e6:.0f}.")
    return Path(path)


def shrunk(image: Image.Image) -> Image.Image:
    """A copy that is quick to send, without the upload's metadata."""
    small = image.copy()
    small.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE), reducing_gap=1)
    small.info = {}
    return small


@lru_cache(16)
def _preview(path: str, role: str) -> Image.Image:
    return shrunk(apdepth.read_image(checked(path, role)))


@dataclass(frozen=True)
class Result:
    depth: DepthMap
    source: str
    """Of the meters, if `depth` has any. It follows the word "by" in every reading."""
    distances_needed: int = 1
    note: str = ""
    extras: dict[str, tuple[str, np.ndarray]] = field(default_factory=dict)
    """The downloads that only stereo has, each with the ending of its file's name."""


@dataclass(frozen=True)
class PhotoJob:
    photo: str | None
    model: str
    points: str | None = None
    unit: float | str | None = None
    use_heads: bool = True
    """Add the relief, and estimate meters, if the model can."""

    @property
    def name(self) -> str:
        return Path(self.photo or "").stem

    def preview(self) -> list[Image.Image]:
        return [_preview(self.photo, "a photo")] if self.photo else []

    def run(self) -> Result:
        result = apdepth.predict(checked(self.photo, "a photo"), pipeline(self.model), relief=self.use_heads)
        if not self.points:
            if self.use_heads and result.estimates and result.disparity.any():
                result = result.with_estimated_scale()
            return Result(result, "the model's estimate", 1 if result.has_true_shape else 3)
        result = result.with_points(Path(self.points), self.unit or None)
        note = ""
        if (fit := result.completion) and len(fit.inliers) > 1:
            used = f"It uses {fit.inliers.sum()} of the file's {len(fit.inliers)} points"
            note = f"{used}, which differ from the model's shape by {fit.fit_residual:.0%}."
        return Result(result, "your file", note=note)


@dataclass(frozen=True)
class StereoJob:
    left: str | None
    right: str | None
    model: str
    calibration: tuple[str, ...] = ()
    focal_length: float | str | None = None
    baseline: float | str | None = None
    doffs: float | str | None = None
    unit: str | None = None
    views: str | None = None
    layout: str | None = None
    swap: bool = False
    fill: bool = False

    @property
    def name(self) -> str:
        return Path(self.left or "").stem

    def preview(self) -> list[Image.Image]:
        return [_preview(view, "a view") for view in (self.left, self.right) if view]

    def _rig(self) -> Any:
        if not (self.focal_length or self.baseline or self.doffs):
            files = list(map(Path, self.calibration))
            return apdepth.read_calibration(files, self.unit or None) if files else None
        if self.calibration or not (self.focal_length and self.baseline):
            raise InputError("Give either a calibration file, or both the focal length and the baseline.")
        baseline = str(self.baseline).strip()
        if self.unit and baseline[-1:].isdigit():
            baseline += self.unit
        focal_length, doffs = numerals.number(self.focal_length, "the focal length"), self.doffs or 0
        return apdepth.Calibration.rectified(focal_length, baseline, numerals.number(doffs, "doffs"))

    def run(self) -> Result:
        left, right = checked(self.left, "the left view"), self.right and checked(self.right, "the right view")
        fill = self.fill and pipeline()
        options: dict[str, Any] = {"views": self.views or None, "layout": None if right else self.layout or None}
        found = apdepth.predict_stereo(
            left, right or None, stereo_model(self.model), calibration=self._rig(), fill=fill, swap=self.swap, **options
        )
        depth, occlusion = found.to_depth_map(), 255 * np.asarray(found.occluded, np.uint8)
        extras = {DISPARITY: ("_disp.npy", found.disparity), OCCLUSION: ("_occlusion.png", occlusion)}
        note = found.alignment or ""
        if found.from_raw_views:
            extras[RECTIFIED] = "_rectified.png", np.asarray(depth.colors())
            note = "The views were raw, so the maps are for the rectified left view."
        return Result(depth, "the calibration", 1 if depth.unit == "m" else 2, note, extras)


@lru_cache(2)
def full_result(job: PhotoJob | StereoJob) -> Result:
    with _ONE_JOB:
        return job.run()


class _SqueezedMatcher(apdepth.StereoMatcher):
    """For clips in which both views share one ordinary frame, as 3D television has them."""

    def __call__(self, left: Any, right: Any = None, orientation: int = 1) -> Any:
        across, down = (2, 1) if self.layout == "side_by_side" else (1, 2)
        return super().__call__(left.resize((across * left.width, down * left.height)), right, orientation)


@dataclass(frozen=True)
class VideoJob:
    video: str | None
    model: str
    layout: str | None = None
    """`"mono"` or a stereo layout. Without one, a clip that looks like stereo is refused."""
    swap: bool = False

    def preview(self) -> list[Image.Image]:
        if not self.video:
            return []
        with apdepth.open_clip(Path(self.video), max_seconds=1) as clip:
            (first,) = next(clip.frames).views
        if first.width * first.height > MAX_FRAME_MEGAPIXELS * 1e6:
            raise InputError(f"This demo takes videos of up to 4K, and this one is {first.width}x{first.height}.")
        return [shrunk(first)]

    def seconds(self) -> tuple[float, float | None]:
        """How much of the video is used, and its whole length if its header says."""
        with apdepth.open_clip(Path(str(self.video)), max_seconds=1) as clip:
            return float(MAX_FRAMES / clip.rate), clip.length and float(clip.length / clip.rate)

    def run(self, folder: Path, **options: Any) -> Path:
        if not self.preview():
            raise InputError("Add a video first.")
        if self.layout in SQUEEZED.values():
            layout = "side_by_side" if self.layout == "half_width" else "over_under"
            model: Any = _SqueezedMatcher(stereo_model(), layout=layout, swap=self.swap)
        elif self.layout in LAYOUTS.values():
            model = apdepth.StereoMatcher(stereo_model(), layout=self.layout, swap=self.swap)
        else:
            model, options["stereo"] = pipeline(self.model), False if self.layout else None
        with _ONE_JOB:
            return apdepth.predict_video(model, Path(str(self.video)), folder, max_seconds=self.seconds()[0], **options)


def uploads(job: PhotoJob | StereoJob | VideoJob) -> list[str]:
    values = [one for value in astuple(job) for one in (value if isinstance(value, tuple) else [value])]
    return [value for value in values if isinstance(value, str) and Path(value).is_absolute()]
