"""What meters, confidence, tiles and steady video gain in accuracy, and what each feature costs in time."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import apdepth
from apdepth.data import load_depth_dataset
from apdepth.data.rendering.renderer import render
from apdepth.data.rendering.scenes import SCENES
from apdepth.evaluation import score_depth
from apdepth.geometry.alignment import fit_line
from apdepth.io.tables import markdown_table
from benchmarks.comparison import compare, image_size

EXAMPLES = Path(__file__).parents[1] / "examples"
Figures = dict[str, list[float]]


def show(title: str, figures: Figures) -> None:
    rows = [(name, len(values), f"{np.mean(values):.4f}") for name, values in figures.items()]
    print(markdown_table([title, "Images", "Mean"], rows) + "\n", flush=True)


def relative_errors(depth: np.ndarray, row: dict[str, Any]) -> np.ndarray:
    return np.abs(depth[row["valid"]] / row["depth"][row["valid"]] - 1)


def fitted(relative: np.ndarray, points: np.ndarray) -> np.ndarray:
    scale, shift = fit_line(relative[points[:, 1].astype(int), points[:, 0].astype(int)], points[:, 2])
    return scale * relative + shift


def confidence(pipeline: Any, options: argparse.Namespace) -> None:
    """Dropping pixels at random leaves AbsRel as it is, so the merged map is also that baseline."""
    figures = defaultdict(list)
    rows = load_depth_dataset(options.data, only_sources=options.only_sources)
    for row in rows.select(range(0, len(rows), options.every)):
        points = apdepth.points_of(row["depth"] * row["valid"])
        single, merged = (pipeline(row["image"], ensemble_size=count) for count in (1, 4))
        errors = [relative_errors(fitted(one.prediction[0, ..., 0], points), row) for one in (single, merged)]
        spread = merged.uncertainty[0, ..., 0][row["valid"]]
        figures["one view"].append(errors[0].mean())
        figures["four views"].append(errors[1].mean())
        figures["four views, the surest 80%"].append(errors[1][spread <= np.quantile(spread, 0.8)].mean())
    show("Confidence, AbsRel", figures)


def tiles(pipeline: Any, _: argparse.Namespace) -> None:
    photos, figures = (
        [np.asarray(apdepth.read_image(path)) for path in sorted(EXAMPLES.glob("*.jpg"))],
        defaultdict(list),
    )
    for seed, layout in enumerate(SCENES.values()):
        rng = np.random.default_rng([2027, seed])
        scene = layout(rng)
        photo = render(rng, scene, (1200, 1600), photos)
        for count in (1, 3):
            depth = apdepth.predict_tiled(pipeline, photo.image, count)
            scores = score_depth(depth, photo.depth, photo.depth < scene.max_depth) or {}
            for metric in ("boundary_f1", "abs_rel"):
                figures[f"{metric}, {count}x{count}"].append(scores[metric])
    show("Tiles on 1200x1600 rendered scenes", dict(sorted(figures.items())))


def costs(pipeline: Any, options: argparse.Namespace) -> None:
    photo = apdepth.read_image(EXAMPLES / "motorcycle.jpg").resize(options.size[::-1], Image.Resampling.BICUBIC)
    image, relative = np.asarray(photo), pipeline(photo).prediction[0, ..., 0]
    depth, camera = 1 + 3 * relative, apdepth.Intrinsics.from_field_of_view(60, options.size)
    every_point = apdepth.points_of(depth)
    points = np.random.default_rng(0).choice(every_point, 100)
    with tempfile.TemporaryDirectory() as folder:
        jobs: dict[str, Callable[[], Any]] = {
            "one pass": partial(pipeline, photo),
            "meters, 100 points": partial(apdepth.complete_depth, relative, points, photo),
            "meters, every pixel": partial(apdepth.complete_depth, relative, every_point, photo),
            "mesh as GLB": lambda: apdepth.write_surface(
                f"{folder}/a.glb", apdepth.unproject(depth, image, camera), True
            ),
            "four views": partial(pipeline, photo, ensemble_size=4),
        }
        if options.onnx:
            import onnxruntime
            import torch

            settings = onnxruntime.SessionOptions()
            settings.intra_op_num_threads = torch.get_num_threads()
            session = onnxruntime.InferenceSession(options.onnx, settings)
            pixels = image.transpose(2, 0, 1)[None] / np.float32(255)
            jobs["one pass in ONNX Runtime"] = partial(session.run, None, {"image": pixels})
        compare("Features, {}x{}".format(*options.size), jobs, pipeline.device, repeats=3, peers=jobs)


def main() -> None:
    parts = {part.__name__: part for part in (confidence, tiles, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", help="labeled images, for meters and confidence")
    parser.add_argument("--only_sources", nargs="+")
    parser.add_argument("--every", type=int, default=1, help="score confidence on every n-th image")
    parser.add_argument("--size", type=image_size, default=(480, 640), metavar="HxW", help="for costs")
    parser.add_argument("--onnx", help="a file from `apdepth export`, for costs")
    parser.add_argument("--model")
    options = parser.parse_args()
    if {"meters", "confidence"} & set(options.parts) and not options.data:
        parser.error("meters and confidence need --data")
    pipeline = apdepth.load(options.model)
    for name in options.parts:
        parts[name](pipeline, options)


if __name__ == "__main__":
    main()
