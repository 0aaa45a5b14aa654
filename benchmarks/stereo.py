"""Time the stereo models beside OpenCV's SGBM, and score the bundled one beside it on labeled pairs."""

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from transformers import AutoModel

from apdepth import load_stereo, match_stereo, optimize
from apdepth.cli.errors import plain_errors
from apdepth.data import load_stereo_dataset
from apdepth.evaluation.predictors.sgbm import sgbm_disparity
from apdepth.evaluation.stereo_scores import score_stereo
from apdepth.io.tables import markdown_table
from apdepth.stereo import BridgeDepthFlowConfig, StereoModel, UnOSConfig
from benchmarks.comparison import add_options, compare, sharing_weights

EXAMPLES = Path(__file__).parents[1] / "examples" / "stereo"
PUBLISHED = {
    "UnOS": UnOSConfig(),
    "BridgeDepthFlow, MonodepthNet": BridgeDepthFlowConfig(),
    "BridgeDepthFlow, PWC": BridgeDepthFlowConfig(backbone="pwc"),
}


def disparity(model: StereoModel, left: np.ndarray, right: np.ndarray, *, occlusion: bool = False) -> np.ndarray:
    return match_stereo(model, left, right, occlusion=occlusion).disparity


def time_bundled(model: StereoModel, untuned: StereoModel, size: tuple[int, int], repeats: int) -> None:
    """From two arrays to a map, with the check of the pair and the occlusion mask."""
    views = [np.array(Image.open(EXAMPLES / f"motorcycle_{view}.jpg").resize(size[::-1])) for view in ("left", "right")]
    jobs: dict[str, Callable[[], np.ndarray]] = {
        "mini": partial(disparity, model, *views, occlusion=True),
        "mini, untuned": partial(disparity, untuned, *views, occlusion=True),
        "mini, without the occlusion mask": partial(disparity, model, *views),
        "OpenCV SGBM": lambda: sgbm_disparity(views[0], views[1]),
    }
    compare("Stereo, {}x{}".format(*size), jobs, model.device, repeats, peers=["OpenCV SGBM"])


def time_published(name: str, model: StereoModel, repeats: int) -> None:
    """The left view, at the network's own size. Its weights are random, and time does not depend on them."""
    views = torch.rand(2, 1, 3, *model.config.image_size or ())
    tuned = optimize(sharing_weights(model))
    jobs = {
        "apdepth": lambda: tuned.predict(*views).cpu().numpy(),
        "plain": lambda: model.predict(*views).cpu().numpy(),
    }
    compare(name, jobs, model.device, repeats)


def accuracy_table(model: StereoModel, location: str) -> str:
    matchers: dict[str, Callable[..., np.ndarray]] = {
        "mini": partial(disparity, model),
        "OpenCV SGBM": sgbm_disparity,
    }
    errors = defaultdict(list)
    for row in load_stereo_dataset(location):
        for name, match in matchers.items():
            if scores := score_stereo(match(row["left"], row["right"]), row["disparity"], row["valid"]):
                errors[row["source"].rstrip("0123456789"), name].append((scores["d1_all"], scores["epe"]))
    rows = [(*key, len(pairs), *(f"{mean:.2f}" for mean in np.mean(pairs, 0))) for key, pairs in errors.items()]
    return markdown_table(["Data", "Matcher", "Pairs", "D1 (%)", "EPE (px)"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser, ["500x741", "375x1242"], repeats=5)
    parser.add_argument("--data", help="score on these labeled pairs, instead of timing")
    parser.add_argument("--model", help="another model in the place of mini")
    options = parser.parse_args()

    cv2.setNumThreads(torch.get_num_threads())
    model = load_stereo(options.model, options.device)
    if options.data:
        print(accuracy_table(model, options.data))
        return
    for size in options.sizes:
        time_bundled(model, load_stereo(options.model, options.device, tuned=False), size, options.repeats)
    for name, config in PUBLISHED.items():
        time_published(name, AutoModel.from_config(config).to(model.device).eval(), options.repeats)


if __name__ == "__main__":
    with plain_errors():
        main()
