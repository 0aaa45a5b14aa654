"""How fast a large dataset opens, how much memory it holds, and how fast its rows are read."""

import argparse
import io
import json
import tarfile
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from datasets import Dataset
from PIL import Image

from apdepth.data import load_depth_dataset
from apdepth.geometry.crops import crop_mask
from benchmarks.timing import interleave

PHOTOS = Path(__file__).parents[1] / "examples"


def write_samples(folder: Path, count: int) -> list[tuple[str, str]]:
    """NYU's layout as a folder, a tar and a metadata.jsonl. Samples are links to a few 640x480 files."""
    photo = Image.open(min(PHOTOS.glob("*.jpg"))).convert("RGB").resize((640, 480))
    depth = Image.fromarray(1000 + 10 * np.asarray(photo.convert("L"), dtype=np.uint16))
    pairs = [(f"test/{n // 500}/rgb_{n:05}.png", f"test/{n // 500}/depth_{n:05}.png") for n in range(count)]
    for number, pair in enumerate(pairs):
        (folder / "files" / pair[0]).parent.mkdir(parents=True, exist_ok=True)
        for name, first, picture in zip(pair, pairs[number - number % 500], (photo, depth), strict=True):
            if name == first:
                picture.save(folder / "files" / name)
            else:
                (folder / "files" / name).hardlink_to(folder / "files" / first)
    with tarfile.open(folder / "files.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(folder / "files", ".")
    rows = ({"rgb": f"../files/{rgb}", "depth": f"../files/{depth}", "depth_scale": 1000} for rgb, depth in pairs)
    (folder / "described").mkdir()
    (folder / "described/metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return pairs


def plain_read(archive: tarfile.TarFile, pair: tuple[str, str]) -> tuple[np.ndarray, ...]:
    """The published way: look each file up by name, decode it with Pillow, and scale in float64."""
    image, stored = (np.asarray(Image.open(io.BytesIO(archive.extractfile(f"./{name}").read()))) for name in pair)  # type: ignore[union-attr]
    depth = (stored / 1000.0).astype(np.float32)
    return image, depth, (depth > 1e-3) & (depth < 10) & crop_mask("nyu_eigen", depth.shape)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=50_000)
    parser.add_argument("--reads", type=int, default=40, help="random rows to read")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(arguments)
    warnings.filterwarnings("ignore", ".*samples of NYU")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pairs = write_samples(folder, options.samples)
        openers: dict[str, Callable[[], Dataset]] = {
            "a published layout, folder": partial(load_depth_dataset, folder / "files", source="nyu"),
            "a published layout, tar": partial(load_depth_dataset, folder / "files.tar", source="nyu"),
            "matching names": partial(load_depth_dataset, folder / "files", depth_scale=1000),
            "metadata.jsonl": partial(load_depth_dataset, folder / "described"),
        }
        print(f"Opening {options.samples} samples")
        for name, timing in interleave(openers, repeats=options.repeats, warmups=0).items():
            print(f"  {name:28} {timing}")

        dataset = openers["a published layout, tar"]()
        print(f"The index holds {dataset.data.nbytes / 1e6:.0f} MB")
        chosen = np.random.default_rng(0).integers(len(dataset), size=options.reads).tolist()
        with tarfile.open(folder / "files.tar") as archive:
            ours = dataset[0]
            np.testing.assert_equal(plain_read(archive, pairs[0]), (ours["image"], ours["depth"], ours["valid"]))
            readers = {
                "apdepth": lambda: [len(dataset[index]) for index in chosen],
                "tarfile and Pillow": lambda: [len(plain_read(archive, pairs[index])) for index in chosen],
            }
            timings = interleave(readers, repeats=options.repeats)
        print(f"Reading {options.reads} random 640x480 samples from the tar")
        for name, timing in timings.items():
            print(f"  {name:28} {timing}  {timing.median / timings['apdepth'].median:.1f}x")


if __name__ == "__main__":
    main()
