"""Make up an RGB-D camera's files: parcels on a belt, seen from above. Each kind of parcel has its own height."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 320, 240
BELT_MM = 1200
PARCELS = {"white": 100, "steelblue": 250, "peru": 400}  # Heights in millimeters, lowest first.


def make_scan(rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    photo = Image.fromarray(rng.integers(50, 80, (HEIGHT, WIDTH), np.uint8)).convert("RGB")
    depth = Image.new("I;16", photo.size, BELT_MM)
    for color, height in PARCELS.items():
        for _ in range(2):
            circle = int(rng.integers(WIDTH)), int(rng.integers(HEIGHT)), int(rng.integers(35, 60))
            angle = rng.uniform(0, 90)
            ImageDraw.Draw(photo).regular_polygon(circle, 4, angle, fill=color)
            ImageDraw.Draw(depth).regular_polygon(circle, 4, angle, fill=BELT_MM - height)
    return photo, depth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir", type=Path, help="a new folder")
    folder = parser.parse_args().output_dir
    if folder.exists():
        parser.error(f"{folder} exists already")

    rng = np.random.default_rng(0)
    for split, count in {"train": 24, "val": 6}.items():
        for role in ("rgb", "depth"):
            (folder / split / role).mkdir(parents=True)
        for index in range(count):
            photo, depth = make_scan(rng)
            photo.save(folder / split / f"rgb/{index:02}.jpg", quality=95)
            depth.save(folder / split / f"depth/{index:02}.png")


if __name__ == "__main__":
    main()
