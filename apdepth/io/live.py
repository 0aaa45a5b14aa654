"""Live sources, which do not wait for the model."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Generic, TypeVar

import cv2
import numpy as np

from apdepth.errors import InputError

Item = TypeVar("Item")


class Newest(Generic[Item]):
    """Reads `items` on a thread as fast as they come. Each step gives the newest unseen one, and drops the others."""

    def __init__(self, items: Generator[Item, None, None]) -> None:
        self._waiting: list[Item] = []
        self._error: Exception | None = None
        self._has_ended = self._is_closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._read, args=[items], daemon=True)
        self._thread.start()

    def _read(self, items: Generator[Item, None, None]) -> None:
        try:
            with closing(items):
                for item in items:
                    if self._is_closed:
                        break
                    with self._changed:
                        self._waiting = [item]
                        self._changed.notify()
        except Exception as error:  # It belongs to the reader's thread.
            self._error = error
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify()

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._has_ended)
            if self._waiting:
                return self._waiting.pop()
        raise self._error or StopIteration

    def close(self) -> None:
        self._is_closed = True
        self._thread.join()


def camera_frames(index: int) -> Generator[tuple[np.ndarray, float], None, None]:
    """A camera's HxWx3 RGB frames in its default mode, with their seconds from the first."""
    capture, start = cv2.VideoCapture(index), None
    try:
        if not capture.isOpened():
            raise InputError(f"cannot open camera {index}. Is it connected, permitted, and free of other programs?")
        while (frame := capture.read())[0]:
            now = time.monotonic()
            start = now if start is None else start
            yield frame[1][..., ::-1], now - start
        raise InputError(f"camera {index} has stopped giving frames")
    finally:
        capture.release()
