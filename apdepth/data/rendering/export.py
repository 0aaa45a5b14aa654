"""Writes rendered scenes as a folder with a `metadata.jsonl`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm.auto import trange

from apdepth.data.rendering.renderer import render
from apdepth.data.rendering.scenes import SCENES
from apdepth.io.atomic import atomic_folder

_SIZES = [(480, 640), (480, 640), (424, 640), (640, 480), (552, 552)]
_DASHBOARD_SIZE = (256, 848)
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


def export_scenes(folder: Path, count: int, seed: int, photos: Sequence[np.ndarray]) -> None:
    """Render `count` scenes, taking the kinds in turn. The same seed and photos give the same scenes."""
    with atomic_folder(folder) as scratch:
        rows = [_write_scene(scratch, index, seed, photos) for index in trange(count, unit="scene")]
        (scratch / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
