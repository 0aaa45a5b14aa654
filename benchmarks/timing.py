"""Times rival implementations in one run, taking turns so that a busy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Timing:
    median: float
    fastest: float
    slowest: float

    def __str__(self) -> str:
        return f"{self.median:.3f} s ({self.fastest:.3f} to {self.slowest:.3f})"


def interleave(
    jobs: Mapping[str, Callable[[], object]],
    repeats: int = 5,
    warmups: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Timing]:
    """Seconds per call of each job. On one thread, `clock=time.process_time` leaves out other processes' time."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(warmups + repeats):
        for name, job in jobs.items():
            start = clock()
            job()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(clock() - start)
    kept = {name: values[warmups:] for name, values in seconds.items()}
    return {name: Timing(statistics.median(values), min(values), max(values)) for name, values in kept.items()}
