"""Writes rendered scenes as a folder with a `metadata.jsonl`."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image
from tqdm.auto import tqdm

from apdepth.data.folders import METADATA_FILE
from apdepth.io.files import atomic_folder

from . import catalog, people
from .layouts import KINDS, PAIRS, SINGLE_VIEWS
from .pairs import render_pair
from .renderer import is_usable, render
from .scenes import Layout, Scene
from .toys import TOY_SCENES

Row = dict[str, Any]
Photos = Sequence[np.ndarray]

PIXELS = 480_000
CREDITS_FILE = "credits.csv"
_ASPECTS = {"portrait": (3 / 4, 3 / 4, 4 / 3), "street": (3, 3, 3, 4 / 3, 3 / 2)}
_USUAL_ASPECTS = (4 / 3, 4 / 3, 4 / 3, 3 / 2, 3 / 4)
"""Width over height."""
_PATCH = 14
_DRAWINGS = 0.04
_PAIR_SIZE = (320, 576)
_DISPARITY_SCALE = 256
_ATTEMPTS = 100


def _write_scene(
    aspects: Sequence[float], pixels: int, rng: Generator, scene: Scene, photos: Photos, folder: Path, name: str
) -> Row | None:
    aspect = rng.choice(aspects)
    height, width = (_PATCH * round(np.sqrt(pixels * ratio) / _PATCH) for ratio in (1 / aspect, aspect))
    if aspect > 2:  # Only wide lenses are cropped to a strip.
        scene = replace(scene, field_of_view=rng.uniform(60, 105))
    if scene.style == "photo" and rng.random() < _DRAWINGS:
        scene = replace(scene, style="drawing", focus=None)
    rendering = render(rng, scene, (height, width), photos)
    if not is_usable(rendering, scene):
        return None
    files = {"rgb": f"{name}_rgb.jpg", "depth": f"{name}_depth.tiff", "normals": f"{name}_normals.png"}
    Image.fromarray(rendering.image).save(folder / files["rgb"], quality=int(rng.integers(80, 98)))
    # Floats, because 16 bits that reach the horizon would cut a petal or a face into terraces.
    Image.fromarray(rendering.depth.clip(max=scene.max_depth)).save(folder / files["depth"])
    normals = rendering.normals * (rendering.depth < scene.max_depth)[..., None]
    Image.fromarray((127.5 * normals + 128).astype(np.uint8)).save(folder / files["normals"], compress_level=1)
    return {**files, "depth_scale": 1, "max_depth": scene.max_depth, "fx": rendering.focal_length}


def _write_pair(rng: Generator, scene: Scene, photos: Photos, folder: Path, name: str) -> Row | None:
    if (pair := render_pair(rng, scene, _PAIR_SIZE, photos)) is None:
        return None
    files = {"left": f"{name}_left.jpg", "right": f"{name}_right.jpg", "disparity": f"{name}_disp.png"}
    quality = int(rng.integers(85, 98))
    Image.fromarray(pair.left).save(folder / files["left"], quality=quality)
    Image.fromarray(pair.right).save(folder / files["right"], quality=quality)
    stored = (pair.disparity * _DISPARITY_SCALE).round().clip(min=1)  # Sky is 1, because 0 means unknown.
    Image.fromarray(stored.astype(np.uint16)).save(folder / files["disparity"], compress_level=1)
    return {**files, "disparity_scale": _DISPARITY_SCALE, "fx": pair.camera.fx, "baseline_m": pair.camera.baseline_m}


def _write_sample(
    folder: Path, seed: int, layouts: Sequence[Layout], stereo: bool, pixels: int, photos: Photos, index: int
) -> Row:
    layout, rng = layouts[index % len(layouts)], np.random.default_rng([seed, index])
    write = _write_pair if stereo else partial(_write_scene, _ASPECTS.get(layout.__name__, _USUAL_ASPECTS), pixels)
    name = f"{layout.__name__}/{index:06}"
    (folder / name).parent.mkdir(exist_ok=True)
    for _ in range(_ATTEMPTS):
        if row := write(rng, layout(rng), photos, folder, name):
            return {"id": name, "source": "rendered", **row}
    raise RuntimeError(f"{_ATTEMPTS} attempts at {name} gave no usable view.")


@cache
def _stored_photos(path: Path) -> Photos:
    return list(np.load(path).values())


def _in_worker(write: Callable[[Photos, int], Row], photos_file: Path, index: int) -> Row:
    return write(_stored_photos(photos_file), index)


def _rows(write: Callable[[Photos, int], Row], photos: Photos, count: int, processes: int) -> Iterator[Row]:
    if processes == 1:
        yield from map(partial(write, photos), range(count))
        return
    # A forked child can hang in OpenCV's thread pool. Spawned ones start side by side if their photos are in a file.
    pool = ProcessPoolExecutor(processes, get_context("spawn"), cv2.setNumThreads, (1,))
    with TemporaryDirectory() as scratch, pool:
        np.savez(photos_file := Path(scratch, "photos.npz"), *photos)
        yield from pool.map(partial(_in_worker, write, photos_file), range(count))


def _credits() -> list[tuple[str, str, str]]:
    """Work, author and license of every asset. This also builds their caches, before any worker needs them."""
    models = [(facts["id"], facts["creator"], facts["license"]) for facts in catalog.library().facts]
    people.library()
    return [*people.CREDITS, *models]


def export_scenes(
    folder: Path,
    count: int,
    seed: int,
    photos: Photos,
    stereo: bool = False,
    processes: int = 1,
    pixels: int = PIXELS,
    assets: bool = False,
    kinds: Sequence[str] = (),
) -> None:
    """Render `count` scenes, which are toy scenes without `assets`. The number of processes changes no byte.

    `kinds` are names from `KINDS`. They are taken in turn, in place of the usual mix.
    """
    usual = (PAIRS if stereo else SINGLE_VIEWS) if assets else TOY_SCENES
    layouts = [KINDS[name] for name in kinds] or usual
    with atomic_folder(folder) as scratch:
        if assets:
            with (scratch / CREDITS_FILE).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("work", "author", "license"), *_credits()])
        write = partial(_write_sample, scratch, seed, layouts, stereo, pixels)
        rows = _rows(write, photos, count, min(processes, count))
        lines = [json.dumps(row) + "\n" for row in tqdm(rows, total=count, unit="scene", mininterval=2)]
        (scratch / METADATA_FILE).write_text("".join(lines), encoding="utf-8")
