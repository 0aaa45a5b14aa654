"""Adapt a stereo model without labels, with and without AugUndo and nothing else changed, and compare the errors."""

import argparse
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from apdepth import load_stereo, match_stereo
from apdepth.cli.errors import plain_errors
from apdepth.data import load_stereo_dataset
from apdepth.evaluation.stereo_scores import score_stereo
from apdepth.io.tables import markdown_table

TRAINER = Path(__file__).parents[1] / "training" / "train_stereo.py"
ARMS = {"plain": ["--augundo", "none"], "augundo": []}


def visible_pixels(row: dict[str, Any]) -> np.ndarray:
    """The data set's own mask. Without one, a pixel is hidden if it leaves the frame or a nearer one covers it."""
    if row["visible"] is not None:
        return row["visible"]
    landing = np.where(row["valid"], np.arange(row["valid"].shape[1]) - row["disparity"], np.inf)
    return (landing >= 0) & (landing < np.minimum.accumulate(landing[:, ::-1], axis=1)[:, ::-1] + 1)


def d1_errors(location: str | Path, rows: list[dict[str, Any]]) -> dict[tuple[str, str], float]:
    """D1 by data set and kind of pixel, averaged over the pairs that have such pixels."""
    model, errors = load_stereo(location), defaultdict(list)
    for row in rows:
        disparity = match_stereo(model, row["left"], row["right"], occlusion=False).disparity
        visible = visible_pixels(row)
        for kind, mask in {"all": True, "visible": visible, "occluded": ~visible}.items():
            if scores := score_stereo(disparity, row["disparity"], row["valid"] & mask):
                errors[row["source"].rstrip("0123456789"), kind].append(scores["d1_all"])
    return {(source, f"{kind} ({len(each)} pairs)"): float(np.mean(each)) for (source, kind), each in errors.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the trainer.", allow_abbrev=False)
    parser.add_argument("--model", required=True, help="the model that every run starts from")
    parser.add_argument("--test_data_dir", required=True, help="labelled pairs, which are scored after the last step")
    parser.add_argument("--output_dir", type=Path, required=True, help="finished runs in it are not repeated")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options, trainer_flags = parser.parse_known_args()

    rows = list(load_stereo_dataset(options.test_data_dir))
    results = defaultdict(list)
    for seed in options.seeds:
        for arm, flags in ARMS.items():
            folder = options.output_dir / f"{arm}-{seed}"
            start = ["--pretrained_model_name_or_path", options.model, "--resume_from_checkpoint", "latest"]
            command = [sys.executable, TRAINER, *trainer_flags, *flags, *start, "--seed", seed, "--output_dir", folder]
            subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
            results[arm].append(d1_errors(folder, rows))

    def summary(arm: str, key: tuple[str, str]) -> str:
        errors = [run[key] for run in results[arm]]
        return f"{np.mean(errors):.2f} ({', '.join(f'{error:.2f}' for error in errors)})"

    before = sorted(d1_errors(options.model, rows).items())
    table = [(*key, f"{error:.2f}", *(summary(arm, key) for arm in ARMS)) for key, error in before]
    print(markdown_table(["Data", "Pixels", "Before", "Without AugUndo", "With AugUndo"], table))


if __name__ == "__main__":
    with plain_errors():
        main()
