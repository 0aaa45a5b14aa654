"""How true the normals, the relief and the estimated camera are. `apdepth evaluate --alignment none` scores meters."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

import apdepth
from apdepth.data import open_rows
from apdepth.io.files import markdown_table
from apdepth.io.images import load_image
from apdepth.io.inputs import find_photos
from benchmarks.features import scaled_errors


def true_normals(folder: Path, entry: dict[str, str], truth: apdepth.DepthMap) -> np.ndarray:
    """Those that the renderer wrote, or else from the central differences of measured depth."""
    if "normals" in entry:
        normals = np.asarray(Image.open(folder / entry["normals"])) / 127.5 - 1
    else:
        normals = np.cross(*np.gradient(truth.points(), axis=(0, 1)))
    return np.where(truth.depth[..., None] > 0, normals / np.linalg.norm(normals, axis=-1, keepdims=True), np.nan)


def normals_table(folder: Path, model: str, only_sources: list[str] | None) -> str:
    """Every prediction gets the true camera. Rendered scenes are grouped by their layout."""
    lines = (folder / "metadata.jsonl").read_text(encoding="utf-8").splitlines()
    metadata, groups = {entry["id"]: entry for entry in map(json.loads, lines)}, defaultdict(list)
    for row in open_rows(folder, only_sources=only_sources):
        entry = metadata[row["id"]]
        result = apdepth.predict(row["image"], model, focal_length=entry["fx"])
        truth = true_normals(folder, entry, apdepth.DepthMap(row["depth"] * row["valid"], camera=result.camera))
        depths = result.depth, result.with_relief().depth
        from_depth = [apdepth.DepthMap(depth, camera=result.camera, sky=result.sky).normals for depth in depths]
        angles = [np.degrees(np.arccos((one * truth).sum(2).clip(-1, 1))) for one in (result.normals, *from_depth)]
        errors = [scaled_errors(depth, row["depth"], row["valid"]) for depth in depths]
        groups[row["id"].partition("/")[0]].append([np.nanmean(values) for values in (*angles, *errors)])
    header = ["Images", "With the head", "From depth", "From depth with relief", "AbsRel", "With relief"]
    means = {f"{name} ({len(scores)})": np.mean(scores, 0) for name, scores in groups.items()}
    rows = [
        [name, *(f"{one:.1f}°" for one in row[:3]), *(f"{one:.4f}" for one in row[3:])] for name, row in means.items()
    ]
    return markdown_table(header, rows)


def camera_table(folder: Path, model: str) -> str:
    """The estimate is made from the bare pixels, and compared with the focal length in EXIF."""
    errors = []
    for photo in find_photos([folder])[0]:
        if (tagged := load_image(photo.path)).focal_length:
            result = apdepth.predict(np.asarray(tagged.image), model, fast=True)
            truth = apdepth.Intrinsics.centered(tagged.focal_length, result.shape).field_of_view(result.shape)
            errors.append(np.abs(np.array([result.camera.field_of_view(result.shape), 60]) - truth))
    rows = [[f.__name__, *(f"{one:.1f}°" for one in f(errors, axis=0))] for f in (np.mean, np.median)]
    return markdown_table([f"Error of the field of view, {len(errors)} photos", "Estimated", "Assuming 60°"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["normals", "camera"])
    parser.add_argument("data", type=Path, help="for normals, labeled images with `fx`; for camera, photos with EXIF")
    parser.add_argument("--only_sources", nargs="+")
    parser.add_argument("--model", default="mini")
    options = parser.parse_args()
    if options.part == "camera":
        print(camera_table(options.data, options.model))
    else:
        print(normals_table(options.data, options.model, options.only_sources))


if __name__ == "__main__":
    main()
