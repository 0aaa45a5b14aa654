"""Depth for the stereo pairs in files and folders, written into an output folder."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apdepth.calibration import Calibration, read_calibration
from apdepth.calibration.reading import SUFFIXES, CalibrationSource
from apdepth.errors import InputError, is_full_disk
from apdepth.inference.pairs import StereoMatcher, StereoModelSource, fill_model_for, stereo_model_for
from apdepth.io.outputs import write_output
from apdepth.io.photo_pairs import find_pairs
from apdepth.io.photo_search import Photo, find_photos
from apdepth.io.units import describe_range
from apdepth.results.folder import OutputFolder
from apdepth.results.folder_identity import model_identity
from apdepth.results.outputs import SURFACES, Outputs
from apdepth.stereo.matching import StereoResult
from apdepth.stereo.result_files import KITTI_LIMIT, file_endings, write_result

if TYPE_CHECKING:
    from apdepth.inference.models import Model

PathName = str | PathLike[str]


@dataclass
class PairResult:
    """What became of one pair.

    Attributes:
        paths: Its one or two images. A photo without a partner has none, and an `error` that names it.
        skipped: Whether its files were there already.
        range: Such as `0.31 to 4.2 m`, with a calibration.
        notes: What else to know, which is the same for all pairs of a rig.
        error: Why nothing was written.
    """

    paths: Sequence[Path]
    skipped: bool = False
    range: str | None = None
    notes: list[str] = field(default_factory=list)
    error: Exception | None = None


def _find(left: Path, right: Path | None, output_dir: Path) -> tuple[list[tuple[Photo, ...]], list[str]]:
    if right is not None:
        pairs, problems = find_pairs(left, right, output_dir)
        return [(pair.left, pair.right) for pair in pairs], problems
    photos, problems = find_photos([left])
    if not photos:
        raise InputError("; ".join(problems))
    return [(photo,) for photo in photos], problems


def _own_file(folder: Path, name: Path) -> Path | None:
    """A pair's file in a folder of calibrations. KITTI's `000007.txt` is for `000007_10.png`."""
    stems = (name, name.with_name(name.name.rpartition("_")[0] or name.name))
    return next(filter(Path.is_file, (folder / f"{stem}{suffix}" for stem in stems for suffix in SUFFIXES)), None)


def _calibration_reader(
    source: CalibrationSource | None, unit: str | None, lefts: list[Photo]
) -> Callable[[Photo], Calibration | None]:
    """One calibration for all is read now, so that a bad file is reported once."""
    if source is None or not lefts:
        return lambda _: None
    folder = Path(source) if isinstance(source, str | PathLike) else None
    if not (folder and folder.is_dir() and any(_own_file(folder, photo.name) for photo in lefts)):
        shared = read_calibration(source, unit, photo=lefts[0].path).require_rig()
        return lambda _: shared

    def read_own(photo: Photo) -> Calibration:
        if (file := _own_file(folder, photo.name)) is None:
            raise InputError(f"{folder} has no calibration named {photo.name}")
        return read_calibration(file, unit, photo=photo.path).require_rig()

    return read_own


def _notes(result: StereoResult) -> list[str]:
    notes = []
    if result.from_raw_views:
        notes.append("The views are raw. The maps are for the rectified left view, which is written as _rectified.png.")
    if result.calibration and (camera := result.calibration.stereo):
        notes.append(f"Depth is for a focal length of {camera.fx:.6g} px and a baseline of {camera.baseline_m:.4g} m.")
    if result.disparity.max() > KITTI_LIMIT:
        notes.append("A KITTI PNG cannot hold disparities from 256 px up, so it has 0 there. The .npy file has all.")
    return notes


def _output_paths(outputs: Outputs, name: Path) -> dict[str, Path]:
    """3D files lie beside the pair's maps, and other outputs in their folders."""
    paths = outputs.paths(name)
    return paths | {kind: Path(f"{name}_{kind}{paths[kind].suffix}") for kind in SURFACES if kind in paths}


def predict_stereo_files(
    left: PathName,
    right: PathName | None,
    output_dir: PathName,
    model: StereoModelSource = None,
    *,
    calibration: CalibrationSource | None = None,
    calibration_unit: str | None = None,
    fill: "bool | Model" = None,
    confidence: bool = False,
    outputs: Sequence[str] | Outputs = (),
    skip_existing: bool = False,
    overwrite: bool = False,
    report: Callable[[PairResult, int], object] | None = None,
    **options: Any,
) -> list[PairResult]:
    """Write the results of stereo pairs into a folder, as `apdepth stereo` does.

    Args:
        left, right: Two images, or two folders whose images are paired by name. With `right=None`, each image of
            `left` holds both views.
        calibration: What `read_calibration` takes, or a folder with a file for each pair, named as its left image.
        confidence: Also write `<left stem>_confidence.png`.
        outputs: More files, such as `"normals"` or `"mesh"`, as for `predict_files`.
        skip_existing: Keep a result that the same pair, models and settings made.
        overwrite: Replace files that apdepth did not write, and the results of another pair of the same name.
        report: Is called with each result, failed or not, and the number of them. Without it, the first failure is
            raised once the other pairs are written.
        options: Those of `predict_stereo`.

    Example:
        ```python
        apdepth.predict_stereo_files("left", "right", "output", calibration="rig.yml", outputs=["mesh"])
        ```
    """
    chosen = outputs if isinstance(outputs, Outputs) else Outputs(outputs)
    occlusion = options.get("occlusion", True)
    if (confidence or fill) and not occlusion:
        raise InputError("filling and confidence need the occlusion mask, so do not turn that off")
    if calibration is None and (needy := set(SURFACES).intersection(chosen.names)):
        raise InputError(f"{min(needy)} needs a calibration, or a focal length and a baseline")
    pairs, problems = _find(Path(left), None if right is None else Path(right), Path(output_dir))
    calibration_for = _calibration_reader(calibration, calibration_unit, [photos[0] for photos in pairs])
    network, monocular = stereo_model_for(model), fill_model_for(fill)
    folder, identity = OutputFolder(output_dir, "stereo", overwrite), model_identity(network, monocular)
    matcher_for = lru_cache(1)(lambda rig: StereoMatcher(network, rig, fill=monocular, **options))

    def process(photos: tuple[Photo, ...], outcome: PairResult) -> None:
        name, rig = photos[0].name, calibration_for(photos[0])
        paths = _output_paths(chosen, name)
        files = [*(f"{name}{ending}" for ending in file_endings(rig, occlusion, confidence)), *map(str, paths.values())]
        settings = options | vars(chosen) | {"calibration": rig}
        entry = folder.entry(name, inputs=outcome.paths, model=identity, settings=settings, files=files)
        outcome.skipped = skip_existing and entry.is_current()
        if outcome.skipped:
            return
        result = matcher_for(rig).match(*outcome.paths)
        depth = result.depth() if rig else None
        depth_map = cache(result.to_depth_map)
        with entry.writing() as scratch:
            write_result(result, depth, scratch / name, confidence)
            for output, path in paths.items():
                write_output(scratch / path, chosen.encode(depth_map(output in SURFACES), output))
        if depth is not None:
            outcome.range = describe_range(depth if result.occluded is None else depth[~result.occluded])
        outcome.notes = _notes(result)

    results = [PairResult((), error=InputError(problem)) for problem in problems]
    results += [PairResult([photo.path for photo in photos]) for photos in pairs]
    for outcome, photos in zip(results, [()] * len(problems) + pairs, strict=True):
        try:
            if photos:
                process(photos, outcome)
        except Exception as error:
            if is_full_disk(error):
                raise
            traceback.clear_frames(error.__traceback__)  # They hold the pixels.
            outcome.error = error
        if report:
            report(outcome, len(results))
    for outcome in results:
        if outcome.error and not report:
            if outcome.paths:
                outcome.error.add_note(f"This is about {outcome.paths[0]}.")
            raise outcome.error
    return results
