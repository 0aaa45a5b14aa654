"""Render synthetic scenes with exact depth and normals, as a folder that the trainers read."""

import os
from pathlib import Path

import numpy as np
from rendering.export import PIXELS, export_scenes
from rendering.layouts import KINDS
from rendering.photos import Photos
from rendering.textures import swatch

from apdepth.cli.errors import plain_errors
from apdepth.cli.options import Parser, at_least
from apdepth.io.files import require_vacant

TEXTURE_PHOTOS = 600
USABLE_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument(
        "--photos", nargs="+", required=True, help="folders of images, or training sets, that supply the textures"
    )
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--count", type=at_least(1), default=1500)
    parser.add_argument("--seed", type=int, default=0)
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument("--pixels", type=at_least(1000), default=PIXELS, help="about how many pixels an image has")
    shape.add_argument("--stereo", action="store_true", help="render rectified pairs of 320x576 with their disparity")
    mix = parser.add_mutually_exclusive_group()
    mix.add_argument("--kinds", nargs="+", choices=KINDS, default=(), help="render only these, in turn")
    mix.add_argument("--toy_scenes", action="store_true", help="simple rooms, tables and hallways that need no assets")
    parser.add_argument("--processes", type=at_least(1), default=USABLE_CORES, help="default: one for each core")
    options = parser.parse_args()

    require_vacant(options.output_dir)
    photos, rng = Photos(options.photos), np.random.default_rng(options.seed)
    swatches = [swatch(rng, photos[index]) for index in rng.permutation(len(photos))[:TEXTURE_PHOTOS]]
    export_scenes(
        options.output_dir,
        options.count,
        options.seed,
        swatches,
        options.stereo,
        options.processes,
        options.pixels,
        assets=not options.toy_scenes,
        kinds=options.kinds,
    )


if __name__ == "__main__":
    with plain_errors():
        main()
