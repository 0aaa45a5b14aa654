"""The files that hold one photo's results."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from apdepth.io.color import colorize
from apdepth.io.images import read_image
from apdepth.io.outputs import Content, write_output
from apdepth.io.photo_search import Photo
from apdepth.io.sparse_depth import SparseDepth
from apdepth.io.surface_files import encode_surface
from apdepth.mono.image_processor import ApDepthImageProcessor
from apdepth.mono.photo_surfaces import PhotoSurfaces

LEGEND_FILE = "apdepth_outputs.json"
MEANINGS = {
    "depth_npy": "relative depth: 0 near, 1 far, with an unknown scale and shift",
    "depth_bw": "relative depth: 0 near, 65535 far, with an unknown scale and shift",
    "depth_colored": "relative depth, as colors",
    "uncertainty": "the standard deviation of relative depth between the views of an ensemble",
    "depth_m": "meters along the optical axis; each .json has the residual at the given points",
    "point_cloud": "meters, or relative depth at an assumed range: each file's header says which",
    "mesh": "meters, or relative depth at an assumed range: each file's header says which",
}


@dataclass(frozen=True)
class ResultFiles:
    output_dir: Path
    color_map: str | None = "Spectral"
    has_uncertainty: bool = False
    sparse_depth: SparseDepth | None = None
    surfaces: PhotoSurfaces | None = None

    def __post_init__(self) -> None:
        if self.color_map is not None:  # An unknown name fails here, before any work.
            colorize(np.zeros((1, 1)), color_map=self.color_map)

    def folders(self) -> list[Path]:
        return [self.output_dir / folder for folder in MEANINGS]

    def write_legend(self) -> None:
        """An array has no place for its unit, so one file gives each folder's."""
        write_output(self.output_dir / LEGEND_FILE, (json.dumps(MEANINGS, indent=2) + "\n").encode())

    def paths(self, photo: Photo) -> dict[str, Path]:
        surfaces = self.surfaces or PhotoSurfaces()
        endings = {
            "depth_npy": ".npy",
            "depth_bw": ".png",
            "depth_colored": self.color_map and "_colored.png",
            "uncertainty": self.has_uncertainty and ".npy",
            "depth_m": self.sparse_depth and ".npy",
            "point_cloud": surfaces.point_cloud and f".{surfaces.point_cloud}",
            "mesh": surfaces.mesh and f".{surfaces.mesh}",
        }
        return {
            kind: self.output_dir / kind / f"{photo.name}_pred{ending}" for kind, ending in endings.items() if ending
        }

    def are_finished(self, photo: Photo) -> bool:
        """Whether all are there and none is older than the photo or its points."""
        try:
            inputs = [photo.path, *([self.sparse_depth.file_for(photo)] if self.sparse_depth else [])]
            return min(map(_modified, self.paths(photo).values())) >= max(map(_modified, inputs))
        except (OSError, ValueError):
            return False

    def write(self, photo: Photo, depth: np.ndarray, uncertainty: np.ndarray | None = None) -> str | None:
        """Returns what the user should know about the result. Nothing is written if the points are refused."""
        paths = self.paths(photo)
        contents, report = self._geometry(photo, depth, paths) if self.sparse_depth or self.surfaces else ({}, None)
        for path, content in contents.items():
            write_output(path, content)
        write_output(paths["depth_npy"], depth)
        write_output(paths["depth_bw"], ApDepthImageProcessor.export_depth_to_16bit_png(depth)[0], MEANINGS["depth_bw"])
        if self.color_map is not None:
            write_output(paths["depth_colored"], colorize(depth, color_map=self.color_map), MEANINGS["depth_colored"])
        if uncertainty is not None:
            write_output(paths["uncertainty"], uncertainty)
        return report

    def _geometry(self, photo: Photo, depth: np.ndarray, paths: dict[str, Path]) -> tuple[dict[Path, Content], str]:
        image, reports = read_image(photo.path), []
        contents: dict[Path, Content] = {}
        if self.sparse_depth:
            from apdepth.geometry.completion import complete_depth  # SciPy's spatial module is slow to import.

            completion = complete_depth(depth, self.sparse_depth.read(photo, depth.shape), image)
            depth = contents[paths["depth_m"]] = completion.depth
            record = json.dumps({"values": "meters", **completion.figures()}, indent=2) + "\n"
            contents[paths["depth_m"].with_suffix(".json")] = record.encode()
            reports.append(str(completion))
        if self.surfaces:
            surface, note = self.surfaces.lift(photo.path, np.asarray(image), depth, is_metric=bool(self.sparse_depth))
            for kind in paths.keys() & {"point_cloud", "mesh"}:
                contents[paths[kind]] = encode_surface(surface, paths[kind].suffix, kind == "mesh", note)
            reports.append(f"3D in {note}")
        return contents, ". ".join(reports)


def _modified(path: Path) -> float:
    return path.stat().st_mtime
