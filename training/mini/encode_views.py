"""Run a frozen backbone once on labeled images, and store what its heads train on. Run it again to resume."""

import argparse
import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn.functional import adaptive_avg_pool2d, normalize
from tqdm.auto import tqdm

from apdepth.cli.errors import plain_errors
from apdepth.data import open_rows
from apdepth.data.folders import METADATA_FILE
from apdepth.geometry.cameras import Intrinsics
from apdepth.geometry.normals import estimate_normals
from apdepth.io.files import atomic_file
from apdepth.mono.heads import NORMALS_PER_PATCH, PATCHES, look
from apdepth.mono.pipeline_apdepth import resize
from apdepth.mono.priors import load_prior
from apdepth.pretrained import resolve_device
from apdepth.speed.memory import keep_freed_memory
from apdepth.training.config import read_config
from apdepth.training.run import has_bfloat16
from training.mini.augmentation import rephotographed
from training.mini.prior_model import starting_prior
from training.mini.prior_recipe import PriorRecipe
from training.mini.sources import labeled_arrays
from training.mini.views import View


def random_crop(rng: np.random.Generator, size: tuple[int, int], largest_zoom: float) -> tuple[slice, slice]:
    """A part of the view around its center, so that one camera teaches many fields of view. A third are whole."""
    if largest_zoom == 1 or rng.random() < 1 / 3:
        return slice(0, size[0]), slice(0, size[1])
    height = round(size[0] / largest_zoom ** rng.random())
    width = min(size[1], round(height * rng.choice([3 / 4, 4 / 3, 3 / 2, size[1] / size[0]])))
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    return slice(top, top + height), slice(left, left + width)


def measured_normals(disparity: np.ndarray, focal: float, blur: float) -> np.ndarray:
    """Depth that is stored in coarse steps needs a `blur`, in pixels, since each step's flat top faces the camera."""
    known = disparity > 0
    if blur:
        total, weight = (cv2.GaussianBlur(np.where(known, one, np.float32(0)), (0, 0), blur) for one in (disparity, 1))
        disparity = total / weight.clip(1e-6)
    camera = Intrinsics.centered(focal, disparity.shape)
    return estimate_normals(1 / np.where(known, disparity, np.nan), camera, disparity.shape)


@torch.no_grad()
def encode(
    prior: Any, image: np.ndarray, disparity: np.ndarray, focal: float, normals: np.ndarray, patches: int
) -> View:
    """One view. `disparity` is in 1 / meters, with 0 for sky and NaN where it is unknown. `normals` are 0 at both."""
    colors = torch.from_numpy(image.copy()).movedim(-1, 0)[None].to(prior.device) / 255
    with torch.autocast(prior.device.type, torch.bfloat16, enabled=has_bfloat16(prior.device)):
        tokens, pixels = (seen[0].cpu().half().contiguous() for seen in look(prior, colors, patches, False))
    grid, truth = (tokens.shape[1], tokens.shape[2]), torch.from_numpy(disparity.copy())[None]
    focal *= (grid[0] * grid[1] / disparity.size) ** 0.5  # In patches.
    log_size = -(truth * focal).log()
    known = adaptive_avg_pool2d(log_size.isfinite().float(), grid)
    log_size = (adaptive_avg_pool2d(log_size.nan_to_num(0, 0, 0), grid) / known).where(known > 0.1, torch.nan)
    size = grid[0] * NORMALS_PER_PATCH, grid[1] * NORMALS_PER_PATCH
    labels = normalize(resize(torch.from_numpy(normals.astype(np.float32)).movedim(-1, 0)[None], size))[0]
    return {
        "tokens": tokens,
        "pixels": pixels,
        "true_disparity": resize(truth[None], (pixels.shape[1], pixels.shape[2]), "nearest")[0],
        "normals": (127 * labels).round().to(torch.int8).contiguous(),
        "log_size": log_size[0],
        "log_focal": torch.tensor([np.log(focal)], dtype=torch.float32),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of images with depth in meters and `fx`")
    backbone = parser.add_mutually_exclusive_group(required=True)
    backbone.add_argument("--prior", help="a trained prior, whose backbone is used")
    backbone.add_argument("--config", help="a prior's config, whose stock backbone is used")
    parser.add_argument("--only_sources", nargs="+")
    parser.add_argument("--stereo", action="store_true", help="the left views of pairs, which can teach only normals")
    parser.add_argument("--focal_length", type=float, help="in pixels, for images that have no `fx`")
    parser.add_argument("--count", type=int, help="the number of views (default: one of each image)")
    parser.add_argument("--patches", type=int, default=PATCHES, help="fewer are faster, but suit only a prior")
    parser.add_argument("--zoom", type=float, default=1, help="crop the images, by up to this factor")
    parser.add_argument(
        "--blur", type=float, default=0, help="smooth measured depth by so many pixels, for its normals"
    )
    parser.add_argument("--output_dir", type=Path, required=True)
    options = parser.parse_args()

    prior = (
        load_prior(options.prior)
        if options.prior
        else starting_prior(read_config(options.config, PriorRecipe, {"output_dir": options.output_dir}))
    )
    prior.to(resolve_device(None))
    rows = open_rows(options.data, stereo=options.stereo, only_sources=options.only_sources)
    if prior.device.type == "cpu" and has_bfloat16(prior.device):  # Together these halve the time.
        prior.backbone.set_attn_implementation("eager")
        for layer in prior.backbone.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.bfloat16()
    lines = (options.data / METADATA_FILE).read_text(encoding="utf-8").splitlines()
    metadata = {entry["id"]: entry for entry in map(json.loads, lines)}
    count = options.count or len(rows)
    for number in tqdm(range(count), unit="view", mininterval=10):
        if (path := options.output_dir / f"{number:06}.safetensors").exists():
            continue
        row, rng = rows[number * len(rows) // count], np.random.default_rng(number)
        (image, disparity), entry = labeled_arrays(row), metadata[row["id"]]
        focal = entry.get("fx") or options.focal_length
        if "normals" in entry:
            normals = np.asarray(Image.open(options.data / entry["normals"])) / 127.5 - 1
        else:
            normals = measured_normals(disparity, focal, options.blur)
        normals[~row["valid"]] = 0
        crop = random_crop(rng, disparity.shape, options.zoom)
        image = rephotographed(rng, image, disparity, plain_sky=0.2) if rng.random() < 0.7 else image
        with atomic_file(path) as scratch:
            save_file(encode(prior, image[crop], disparity[crop], focal, normals[crop], options.patches), scratch)


if __name__ == "__main__":
    keep_freed_memory()
    with plain_errors():
        main()
