"""Reading and writing files while a model runs."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_WORKERS = max(1, min(4, (os.cpu_count() or 1) // 2))


def in_background(step: Callable[[Item], Result], items: Iterable[Item], ahead: int = 1) -> Iterator[Result]:
    """`map` on threads, in order, with a bounded number of items in flight so that memory stays flat."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(_WORKERS) as pool:
        for item in items:
            pending.append(pool.submit(step, item))
            if len(pending) > max(ahead, _WORKERS):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
