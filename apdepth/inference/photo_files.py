"""Depth for many files in flat memory, with reading and writing overlapped with the model."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from apdepth.errors import InputError, is_full_disk
from apdepth.inference.models import Model, pipeline_for
from apdepth.inference.photos import PhotoPredictor, PhotoSettings, PreparedPhoto
from apdepth.io.background import in_background
from apdepth.io.outputs import write_output
from apdepth.io.photo_search import Photo, find_photos
from apdepth.io.sparse_depth import pair_sensor_files
from apdepth.results.folder import Entry, OutputFolder
from apdepth.results.folder_identity import model_identity
from apdepth.results.outputs import DEFAULT_OUTPUTS, OUTPUTS, SURFACES, Outputs

PathName = str | PathLike[str]


@dataclass
class FileResult:
    """What became of one photo.

    Attributes:
        files: The path of each output.
        skipped: Whether they were there already.
        notes: What to know about them, such as their range in meters.
        error: Why they were not written.
    """

    path: Path
    files: dict[str, Path]
    skipped: bool = False
    notes: Sequence[str] = ()
    error: Exception | None = None


def predict_files(
    inputs: PathName | Iterable[PathName | Photo],
    output_dir: PathName,
    model: Model = None,
    *,
    outputs: Sequence[str] | Outputs = DEFAULT_OUTPUTS,
    points: PathName | None = None,
    batch_size: int = 1,
    skip_existing: bool = False,
    overwrite: bool = False,
    report: Callable[[FileResult], object] | None = None,
    **options: Any,
) -> list[FileResult]:
    """Write the results of photos into a folder, as `apdepth predict` does.

    Args:
        inputs: Photos, and folders to search with their subfolders.
        outputs: Names such as `"disparity"`, `"normals"` or `"mesh"`, or an `Outputs` that also chooses formats.
        points: A file of measured distances for one photo, or a folder of files named after the photos.
        skip_existing: Keep a result that the same photo, model and settings made.
        overwrite: Replace files that apdepth did not write, and the results of another photo of the same name.
        report: Is called with each photo's result, failed or not. Without it, the first failure is raised once the
            other photos are written.
        options: Those of `predict`.

    Example:
        ```python
        apdepth.predict_files("photos", "output", outputs=["disparity", "normals"])
        ```
    """
    given = [inputs] if isinstance(inputs, str | PathLike) else list(inputs)
    paths = [Path(path) for path in given if not isinstance(path, Photo)]
    photos, problems = find_photos(paths, ignored_folders=[] if points is None else [Path(points)])
    if problems:
        raise InputError("; ".join(problems))
    photos += [photo for photo in given if isinstance(photo, Photo)]
    settings = PhotoSettings(**options)
    settings.check(points, batch_size)
    points_files = None if points is None else find_points(Path(points), photos)
    outputs = outputs if isinstance(outputs, Outputs) else Outputs(outputs)
    implied = {"depth_m": points is not None, "uncertainty": settings.ensemble_size > 1}
    outputs = replace(outputs, names=[*outputs.names, *(name for name in implied if implied[name])])
    if not outputs.names:
        raise InputError("no output is chosen")

    predictor, folder = PhotoPredictor(pipeline_for(model), settings), OutputFolder(output_dir, "predict", overwrite)
    results = []
    for result in _Run(predictor, folder, outputs, points_files, skip_existing).results(photos, batch_size):
        if result.error and is_full_disk(result.error):
            raise result.error
        if report:
            report(result)
        results.append(result)
    if not all(result.error for result in results):
        folder.write_legend({name: output.meaning for name, output in OUTPUTS.items()})
    for result in results:
        if result.error and not report:
            result.error.add_note(f"This is about {result.path}.")
            raise result.error
    return results


def find_points(location: Path, photos: Sequence[Photo]) -> dict[Path, Path]:
    """For the path of each photo that has one, its file of points."""
    if location.is_dir():
        return pair_sensor_files(location, photos)
    if not location.exists():
        raise FileNotFoundError(f"{location} does not exist")
    if len(photos) > 1:
        raise InputError(f"{location} holds one photo's points. For several photos, give a folder of files named alike")
    return {photo.path: location for photo in photos}


@dataclass
class _Job:
    photo: Photo
    result: FileResult
    points: Path | None = None
    work: tuple[Entry, PreparedPhoto] | None = None
    """`None` for a photo that has been skipped or has failed."""
    maps: torch.Tensor | None = None

    def fail(self, error: Exception) -> None:
        traceback.clear_frames(error.__traceback__)  # They hold the pixels.
        self.work, self.result.error = None, error


@dataclass
class _Run:
    predictor: PhotoPredictor
    folder: OutputFolder
    outputs: Outputs
    points: dict[Path, Path] | None
    skip_existing: bool

    def __post_init__(self) -> None:
        self.model = model_identity(self.predictor.pipeline)
        self.is_3d = any(name in SURFACES for name in self.outputs.names)

    def results(self, photos: Sequence[Photo], batch_size: int) -> Iterator[FileResult]:
        loaded = in_background(self._read, photos, ahead=batch_size)
        batches = iter(lambda: list(islice(loaded, batch_size)), [])
        return in_background(self._write, (job for batch in batches for job in self._predict(batch)), ahead=batch_size)

    def _read(self, photo: Photo) -> _Job:
        paths, settings = self.outputs.paths(photo.name), self.predictor.settings
        job = _Job(photo, FileResult(photo.path, {name: self.folder.path / path for name, path in paths.items()}))
        try:
            if self.points is not None:
                if photo.path not in self.points:
                    raise InputError(f"the folder of points must hold exactly one file named after {photo.name}")
                job.points = self.points[photo.path]
            choices = vars(settings) | vars(self.outputs) | {"names": None, "points": job.points}
            choices["calibration"] = settings.calibration_for(photo.path)
            entry = self.folder.entry(
                photo.name, inputs=[photo.path], model=self.model, settings=choices, files=paths.values()
            )
            job.result.skipped = self.skip_existing and entry.is_current()
            if not job.result.skipped:
                job.work = entry, self.predictor.prepare(photo.path, keep_image=self.is_3d or bool(job.points))
        except Exception as error:
            job.fail(error)
        return job

    def _predict(self, batch: list[_Job]) -> list[_Job]:
        photos = [job.work[1] for job in batch if job.work]
        try:
            # The writers fetch maps from CUDA while the model goes on. MPS does not allow a second thread.
            maps = [one if one.is_cuda else one.cpu() for one in self.predictor.run(photos)] if photos else []
        except Exception as error:
            if len(batch) == 1:
                batch[0].fail(error)
                return batch
        else:
            for job, one in zip((job for job in batch if job.work), maps, strict=True):
                job.maps = one
            return batch
        return [self._predict([job])[0] for job in batch]  # This finds the photo at fault, and needs less memory.

    def _write(self, job: _Job) -> FileResult:
        if job.work is None or job.maps is None:
            return job.result
        entry, photo = job.work
        try:
            result = self.predictor.finish(photo, job.maps, job.points)
            with entry.writing() as scratch:
                for path, content in self.outputs.contents(result, job.photo.name).items():
                    write_output(scratch / path, content)
            uses_camera = self.is_3d or "normals" in self.outputs.names
            notes = (photo.warning, result.completion, uses_camera and result.describe_camera())
            job.result.notes = [str(note) for note in notes if note]
        except Exception as error:
            job.fail(error)
        return job.result
