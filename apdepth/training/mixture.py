"""The order in which training sees its samples: a function of the seed alone, so it resumes and shards exactly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np


class Draw(NamedTuple):
    """Row `row` of set `source`, on the pass `visit` over that set."""

    source: int
    row: int
    visit: int
    seed: int

    def generator(self) -> np.random.Generator:
        """The source of all that is random about this sample."""
        return np.random.default_rng([self.seed, 2, self.source, self.visit, self.row])


@dataclass(frozen=True)
class Mixture:
    """Endless micro-batches, each from one set.

    A set is shuffled without replacement, drops its incomplete batch, and is reshuffled when it is used up.

    Attributes:
        sizes: The sets' lengths.
        probabilities: Their relative shares of the micro-batches.
        first, stride: Which micro-batches to yield, for resuming and for sharing them among processes.
    """

    sizes: Sequence[int]
    probabilities: Sequence[float]
    batch_size: int
    seed: int
    first: int = 0
    stride: int = 1

    @property
    def batches_per_epoch(self) -> int:
        return sum(max(size // self.batch_size, 1) for size in self.sizes)

    def __iter__(self) -> Iterator[list[Draw]]:
        for source, visit, rows in islice(self._batches(), self.first, None, self.stride):
            yield [Draw(source, row, visit, self.seed) for row in rows.tolist()]

    def _batches(self) -> Iterator[tuple[int, int, np.ndarray]]:
        generator = np.random.default_rng([self.seed, 0])
        shares = np.divide(self.probabilities, sum(self.probabilities))
        streams = [self._batches_of(source) for source in range(len(self.sizes))]
        while True:
            for source in generator.choice(len(streams), 1024, p=shares):
                yield next(streams[source])

    def _batches_of(self, source: int) -> Iterator[tuple[int, int, np.ndarray]]:
        size = self.sizes[source]
        length = min(self.batch_size, size)
        for visit in count():
            order = np.random.default_rng([self.seed, 1, source, visit]).permutation(size)
            for rows in order[: size - size % length].reshape(-1, length):
                yield source, visit, rows
