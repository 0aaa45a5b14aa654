"""Times rival implementations in one run, taking turns so that a busy machine slows them alike."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import psutil
import torch


@dataclass(frozen=True)
class Timing:
    median: float
    fastest: float
    slowest: float
    peak_bytes: int
    """The whole process at its largest during the job, or the GPU's memory if the job used any."""

    def __str__(self) -> str:
        return f"{self.median:.3g} s ({self.fastest:.3g} to {self.slowest:.3g})"


@contextmanager
def _watch_memory(readings: list[int]) -> Iterator[None]:
    process, finished = psutil.Process(), threading.Event()

    def watch() -> None:
        readings.append(process.memory_info().rss)
        while not finished.wait(0.02):
            readings.append(process.memory_info().rss)

    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        yield
        readings.append(torch.cuda.max_memory_allocated())
        return
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


def interleave(jobs: Mapping[str, Callable[[], object]], repeats: int = 5, warmups: int = 1) -> dict[str, Timing]:
    """Seconds of wall time per call of each job."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    memory: dict[str, list[int]] = {name: [] for name in jobs}
    for turn in range(warmups + repeats):
        for name, job in jobs.items():
            # The watcher's thread takes a core from the job now and then, so it keeps to the warm-up if there is one.
            is_watched = turn < warmups or not warmups or torch.cuda.is_initialized()
            with _watch_memory(memory[name]) if is_watched else nullcontext():
                start = time.perf_counter()
                job()
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
                seconds[name].append(time.perf_counter() - start)
    kept = {name: values[warmups:] for name, values in seconds.items()}
    return {
        name: Timing(statistics.median(values), min(values), max(values), max(memory[name]))
        for name, values in kept.items()
    }
