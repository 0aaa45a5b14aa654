"""Reading and checking the files of one sample."""

from typing import IO

import numpy as np

from apdepth.errors import InputError
from apdepth.io.images import LoadedImage
from apdepth.io.maps import read_tagged_map
from apdepth.io.orientation import turn_like_photo, upright


class Frame:
    """A sample's main photo, upright. Its other files must have the same size, and are turned as it was."""

    def __init__(self, photo: LoadedImage, name: str) -> None:
        self.pixels, self.orientation, self.name = np.asarray(photo.image), photo.orientation, name
        self._maps_need_turning = False if photo.orientation == 1 else None

    def require_size(self, pixels: np.ndarray, name: str) -> np.ndarray:
        if pixels.shape[:2] != self.pixels.shape[:2]:
            raise InputError(
                f"sizes differ: {name} is {pixels.shape[1]} wide and {pixels.shape[0]} high, "
                f"but {self.name} is {self.pixels.shape[1]} wide and {self.pixels.shape[0]} high"
            )
        return pixels

    def read_map(self, stream: IO[bytes], as_gray: bool = False) -> np.ndarray:
        """Read the labels first. A mask has too few outlines to show which way up it is, so it follows them."""
        values, is_tagged = read_tagged_map(stream, as_gray)
        if not is_tagged and self._maps_need_turning is None:
            turned = turn_like_photo(values, self.pixels, self.orientation, stream.name)
            self._maps_need_turning = turned is not values
        if not is_tagged and self._maps_need_turning:
            values = upright(values, self.orientation)
        return self.require_size(values, stream.name)

    def read_mask(self, stream: IO[bytes]) -> np.ndarray:
        return self.read_map(stream, as_gray=True) != 0
