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
from apdepth.mono.tuning import prepare_for_job


@dataclass(frozen=True)
class Job:
    photo: Photo
    pixels: torch.Tensor = torch.empty(0)  # noqa: RUF009
    """The photo at its processing size, and later its depth."""
    size: Size = (0, 0)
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
) -> Iterator[str | None]:
    """For each photo in turn, yield `None` once its files are written, or a message that says why they are not."""
    processor, device = pipeline.image_processor, pipeline.device
    prepare_for_job(pipeline, len(photos))
    if processing_resolution is None:
        processing_resolution = pipeline.config.default_processing_resolution

    def read(job: Job) -> Job:
        pixels, size = processor.preprocess(read_image(job.photo.path), processing_resolution, resample_method)
        if device.type == "cuda":
            pixels = pixels.pin_memory().to(device, non_blocking=True)
        return replace(job, pixels=pixels, size=size)

    def write(job: Job) -> Job:
        depth = job.pixels.cpu()
        if match_input_resolution:
            depth = processor.postprocess(depth, job.size, resample_method)
        files.write(job.photo, depth[0].numpy())
        return job

    loaded = _attempt_each(read, map(Job, photos), ahead=batch_size)
    batches = iter(lambda: list(islice(loaded, batch_size)), [])
    predicted = (job for batch in batches for job in _predict(pipeline, batch))
    return (job.error for job in _attempt_each(write, predicted, ahead=batch_size))


def _predict(pipeline: ApDepthPipeline, batch: list[Job]) -> list[Job]:
    images = [job.pixels for job in batch if job.error is None]
    if not images:
        return batch
    try:
        depths = pipeline.predict_prepared(images, batch_size=len(images))
    except (ValueError, torch.OutOfMemoryError) as error:
        if len(batch) == 1:
            return [_failed(batch[0], error)]
        return [job for single in batch for job in _predict(pipeline, [single])]  # Finds the photo at fault.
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
