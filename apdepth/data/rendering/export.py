"""Writes rendered scenes as a folder with a `metadata.jsonl`."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm.auto import trange

from apdepth.data.rendering.pairs import render_pair
from apdepth.data.rendering.renderer import render
from apdepth.data.rendering.scenes import SCENES
from apdepth.io.atomic import atomic_folder

_SIZES = [(480, 640), (480, 640), (424, 640), (640, 480), (552, 552)]
_DASHBOARD_SIZE = (256, 848)
_PAIR_SIZE = (288, 512)
_DISPARITY_SCALE = 128
_SKY = np.iinfo(np.uint16).max


def _write_scene(folder: Path, index: int, seed: int, photos: Sequence[np.ndarray]) -> dict[str, Any]:
    rng = np.random.default_rng([seed, index])
    kind = list(SCENES)[index % len(SCENES)]
    size = _DASHBOARD_SIZE if kind == "street" and rng.random() < 0.5 else _SIZES[rng.integers(len(_SIZES))]
    scene = SCENES[kind](rng)
    rendering = render(rng, scene, size, photos)

    name = f"{kind}/{index:06}"
    row = {
        "id": name,
        "source": "rendered",
        "rgb": f"{name}_rgb.jpg",
        "depth": f"{name}_depth.png",
        "depth_scale": (depth_scale := 65000 / scene.max_depth),
        "max_depth": scene.max_depth,
        "fx": rendering.focal_length,
    }
    (folder / kind).mkdir(exist_ok=True)
    Image.fromarray(rendering.image).save(folder / f"{name}_rgb.jpg", quality=int(rng.integers(70, 96)))
    stored = (rendering.depth * depth_scale).round().clip(1, _SKY).astype(np.uint16)
    Image.fromarray(stored).save(folder / f"{name}_depth.png", compress_level=2)
    return row


def _write_pair(folder: Path, index: int, seed: int, photos: Sequence[np.ndarray]) -> dict[str, Any]:
    rng = np.random.default_rng([seed, index])
    kind = list(SCENES)[index % len(SCENES)]
    pairs = (render_pair(rng, SCENES[kind](rng), _PAIR_SIZE, photos) for _ in itertools.count())
    pair = next(pair for pair in pairs if np.median(pair.disparity) >= 1)  # Otherwise it is mostly sky.

    name = f"{kind}/{index:06}"
    files = {"left": f"{name}_left.jpg", "right": f"{name}_right.jpg", "disparity": f"{name}_disp.png"}
    (folder / kind).mkdir(exist_ok=True)
    quality = int(rng.integers(85, 98))
    Image.fromarray(pair.left).save(folder / files["left"], quality=quality)
    Image.fromarray(pair.right).save(folder / files["right"], quality=quality)
    # Sky is stored as 1, because 0 means unknown. What is too near to store is unknown.
    stored = (pair.disparity * _DISPARITY_SCALE).round().clip(min=1)
    Image.fromarray(np.where(stored < 2**16, stored, 0).astype(np.uint16)).save(folder / files["disparity"])
    camera = {"fx": pair.camera.fx, "baseline_m": pair.camera.baseline_m}
    return {"id": name, "source": "rendered", **files, "disparity_scale": _DISPARITY_SCALE, **camera}


def export_scenes(folder: Path, count: int, seed: int, photos: Sequence[np.ndarray], stereo: bool = False) -> None:
    """Render `count` scenes, taking the kinds in turn. The same seed and photos give the same scenes."""
    write = _write_pair if stereo else _write_scene
    with atomic_folder(folder) as scratch:
        rows = [write(scratch, index, seed, photos) for index in trange(count, unit="scene")]
        (scratch / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
