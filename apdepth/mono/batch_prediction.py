"""Depth for many files in flat memory, with reading and writing overlapped with the model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import torch

from apdepth.io.background import in_background
from apdepth.io.images import read_image
from apdepth.io.photo_search import Photo
from apdepth.mono.image_processor import Size
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.result_files import ResultFiles
from apdepth.mono.tiling import predict_canvas, tiled_sizes


@dataclass(frozen=True)
class Job:
    photo: Photo
    pixels: torch.Tensor = torch.empty(0)  # noqa: RUF009
    """The photo at its processing size, and later its depth."""
    size: Size = (0, 0)
    tile: Size = (0, 0)
    report: str | None = None
    error: str | None = None


def predict_files(
    pipeline: ApDepthPipeline,
    photos: Sequence[Photo],
    files: ResultFiles,
    *,
    processing_resolution: int | None = None,
    match_input_resolution: bool = True,
    resample_method: str = "bilinear",
    batch_size: int = 1,
    ensemble_size: int = 1,
    tiles: int = 1,
) -> Iterator[Job]:
    """Yield each photo's job in turn, once its files are written or it has an `error` that says why they are not."""
    processor, device = pipeline.image_processor, pipeline.device
    resolution = pipeline.resolution(processing_resolution)

    def read(job: Job) -> Job:
        photo = read_image(job.photo.path)
        size = (photo.height, photo.width)
        tile, canvas = tiled_sizes(size, resolution, tiles)
        pixels = processor.resample(photo, canvas, resample_method, device)
        return replace(job, pixels=pixels, size=size, tile=tile)

    def run_model(jobs: list[Job]) -> list[torch.Tensor]:
        if tiles > 1:
            return [predict_canvas(pipeline, job.pixels, job.tile) for job in jobs]
        return pipeline.predict_prepared([job.pixels for job in jobs], len(jobs), ensemble_size=ensemble_size)

    def write(job: Job) -> Job:
        maps = job.pixels.cpu()
        if match_input_resolution:
            maps = processor.postprocess(maps, job.size, resample_method)
        return Job(job.photo, report=files.write(job.photo, *maps.numpy()))

    loaded = _attempt_each(read, map(Job, photos), ahead=batch_size)
    batches = iter(lambda: list(islice(loaded, batch_size)), [])
    return _attempt_each(write, (job for batch in batches for job in _predict(run_model, batch)), ahead=batch_size)


def _predict(run_model: Callable[[list[Job]], list[torch.Tensor]], batch: list[Job]) -> list[Job]:
    if not (sound := [job for job in batch if job.error is None]):
        return batch
    try:
        depths = run_model(sound)
    except (ValueError, torch.OutOfMemoryError) as error:
        if len(batch) == 1:
            return [_failed(batch[0], error)]
        return [job for single in batch for job in _predict(run_model, [single])]  # Finds the photo at fault.
    # The writers fetch maps from CUDA while the model goes on. MPS does not allow a second thread.
    maps = (depth if depth.is_cuda else depth.cpu() for depth in depths)
    return [job if job.error else replace(job, pixels=next(maps)) for job in batch]


def _attempt_each(step: Callable[[Job], Job], jobs: Iterable[Job], ahead: int) -> Iterator[Job]:
    def attempt(job: Job) -> Job:
        try:
            return job if job.error else step(job)
        except (OSError, ValueError) as error:
            return _failed(job, error)

    return in_background(attempt, jobs, ahead)


def _failed(job: Job, error: Exception) -> Job:
    named = str(job.photo.path) in str(error)
    return Job(job.photo, error=str(error) if named else f"{job.photo.path}: {error}")
