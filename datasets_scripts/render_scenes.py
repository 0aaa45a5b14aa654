"""Render synthetic scenes with exact depth, as a folder that the trainers read."""

import argparse
from pathlib import Path

import numpy as np

from apdepth.data import load_depth_dataset
from apdepth.data.rendering.export import export_scenes

TEXTURE_PHOTOS = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", required=True, help="a training set whose images supply the textures")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--count", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stereo", action="store_true", help="render rectified pairs with their disparity")
    options = parser.parse_args()

    dataset = load_depth_dataset(options.photos)
    chosen = np.random.default_rng(options.seed).permutation(len(dataset))[:TEXTURE_PHOTOS]
    photos = [dataset[int(index)]["image"] for index in chosen]
    export_scenes(options.output_dir, options.count, options.seed, photos, options.stereo)


if __name__ == "__main__":
    main()
