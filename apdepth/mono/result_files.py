"""The files that hold one photo's depth: an array, a 16-bit PNG and a colour picture."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from apdepth.io.atomic import atomic_file
from apdepth.io.photo_search import Photo
from apdepth.mono.image_processor import ApDepthImageProcessor

_ENDINGS = {"depth_npy": "_pred.npy", "depth_bw": "_pred.png", "depth_colored": "_pred_colored.png"}
_PNG_EFFORT = 1  # The default takes several times as long, and saves little on smooth maps.


@dataclass(frozen=True)
class ResultFiles:
    output_dir: Path
    color_map: str | None = "Spectral"

    def __post_init__(self) -> None:
        if self.color_map is not None:  # An unknown name fails here, before any work.
            ApDepthImageProcessor.visualize_depth(np.zeros((1, 1)), color_map=self.color_map)

    def folders(self) -> list[Path]:
        return [self.output_dir / folder for folder in _ENDINGS]

    def paths(self, photo: Photo) -> dict[str, Path]:
        wanted = (folder for folder in _ENDINGS if self.color_map is not None or folder != "depth_colored")
        return {folder: self.output_dir / folder / f"{photo.name}{_ENDINGS[folder]}" for folder in wanted}

    def are_finished(self, photo: Photo) -> bool:
        """Whether all are there and none is older than the photo."""
        try:
            return min(path.stat().st_mtime for path in self.paths(photo).values()) >= photo.path.stat().st_mtime
        except OSError:
            return False

    def write(self, photo: Photo, depth: np.ndarray) -> None:
        paths = self.paths(photo)
        with atomic_file(paths["depth_npy"]) as scratch:
            np.save(scratch, depth)
        with atomic_file(paths["depth_bw"]) as scratch:
            ApDepthImageProcessor.export_depth_to_16bit_png(depth)[0].save(scratch, compress_level=_PNG_EFFORT)
        if self.color_map is not None:
            with atomic_file(paths["depth_colored"]) as scratch:
                picture = ApDepthImageProcessor.visualize_depth(depth, color_map=self.color_map)[0]
                picture.save(scratch, compress_level=_PNG_EFFORT)
