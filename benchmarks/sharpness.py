"""What the U-Net adds to its own prior, and to a better one: the ground truth, blurred."""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import apdepth
from apdepth.cli.errors import plain_errors
from apdepth.data import open_rows
from apdepth.evaluation import protocol_for, score_depth
from apdepth.evaluation.scores import fit_line
from apdepth.io.files import markdown_table
from apdepth.io.images import read_image
from apdepth.mono.pipeline_apdepth import patch_grid, processing_size, resize
from training.mini.degradation import fill_holes
from training.mini.sources import disparity_to_depth, labeled_image

METRICS = ("abs_rel", "boundary_f1")
_FIELD_OF_VIEW = 60
"""Degrees across the longer side. A row does not carry its camera."""
Row = dict[str, Any]


def _normals(depth: np.ndarray) -> np.ndarray:
    focal_length = max(depth.shape) / 2 / np.tan(np.radians(_FIELD_OF_VIEW) / 2)
    rows, columns = (np.arange(side) - (side - 1) / 2 for side in depth.shape)
    points = np.stack([columns * depth / focal_length, rows[:, None] * depth / focal_length, depth], -1)
    normals = np.cross(np.diff(points, axis=0)[:, :-1], np.diff(points, axis=1)[:-1])
    return normals / (np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-30)


def normal_error(depth: np.ndarray, row: Row) -> float:
    """The median angle in degrees between the normals of the fitted and the true depth, from neighboring pixels."""
    truth, valid = row["depth"], row["valid"]
    scale, shift = fit_line(depth[valid], truth[valid])
    found, true = (_normals(values) for values in (scale * depth + shift, np.where(valid, truth, 1)))
    cosines = (found * true).sum(-1)[valid[:-1, :-1] & valid[1:, :-1] & valid[:-1, 1:]]
    return float(np.degrees(np.median(np.arccos(cosines.clip(-1, 1)))))


@dataclass(frozen=True)
class Case:
    """A row, with its image and a prior's map as the pipeline sees them."""

    row: Row
    image: Tensor
    prior_map: Tensor

    def scores(self, depth: Tensor) -> list[float]:
        """`METRICS` and the normals' error. Every map gets the same least-squares fit in depth."""
        truth = self.row["depth"]
        values = resize(depth, truth.shape)[0, 0].cpu().numpy()
        scores = score_depth(values, truth, self.row["valid"], protocol_for(self.row["source"]))
        assert scores
        return [*(scores[metric] for metric in METRICS), normal_error(values, self.row)]

    @torch.no_grad()
    def refined_scores(self, pipeline: Any) -> list[float]:
        return self.scores(pipeline.refine(self.prior_map, self.image))


@torch.no_grad()
def own_prior(pipeline: Any, row: Row) -> Case:
    photo = read_image(row["image"])
    size = processing_size((photo.height, photo.width), pipeline.resolution(None))
    pixels = pipeline.image_processor.resample(photo, size, "bilinear")
    image = pixels[None].to(pipeline.device) / 127.5 - 1
    return Case(row, image, pipeline.prior_map(image))


def blurred_truth(pipeline: Any, case: Case, samples_per_patch: int) -> Case:
    """True disparity in place of the prior's, shrunk to so many samples each way for each of the prior's patches."""
    size = case.image.shape[2], case.image.shape[3]
    rows, columns = (samples_per_patch * side for side in patch_grid(size, pipeline.prior.config))
    disparity = resize(fill_holes(labeled_image(case.row)[1])[None], (rows, columns))
    return replace(case, prior_map=resize(disparity_to_depth(disparity, true_zero=True), size).to(pipeline.device))


def add_data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--test_data_dirs", nargs="+", required=True, help="images with dense depth")
    parser.add_argument("--test_sources", nargs="+", default=["middlebury2014", "rendered"])


def held_out_rows(options: argparse.Namespace) -> Iterator[Row]:
    for location in options.test_data_dirs:
        rows = open_rows(location)
        yield from rows.select([index for index, name in enumerate(rows["source"]) if name in options.test_sources])


def compare(pipeline: Any, rows: Iterable[Row]) -> dict[tuple[str, str], np.ndarray]:
    """By source and prior: images x (before, after) x `Case.scores`."""
    results = defaultdict(list)
    for row in rows:
        own = own_prior(pipeline, row)
        cases = {
            "its own": own,
            "truth at the prior's pixels": blurred_truth(pipeline, own, pipeline.prior.config.patch_size),
            "truth at 4x4 samples a patch": blurred_truth(pipeline, own, 4),
            "truth at the prior's patches": blurred_truth(pipeline, own, 1),
        }
        for name, case in cases.items():
            results[row["source"], name].append([case.scores(case.prior_map), case.refined_scores(pipeline)])
    return {key: np.array(scores) for key, scores in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    parser.add_argument("--model", help="one whose prior_output_scaling is depth (default: mini)")
    options = parser.parse_args()

    table = []
    for (source, prior), scores in compare(apdepth.load(options.model), held_out_rows(options)).items():
        before, after = scores.mean(0)
        figures = (f"{value:.4f}" for value in (before[0], after[0], before[1], after[1]))
        ratio = f"{after[1] / before[1]:.2f}" if before[1] > 0.01 else ""
        table.append((source, len(scores), prior, *figures, ratio, f"{before[2]:.2f}", f"{after[2]:.2f}"))
    scores_header = ["AbsRel", "refined", "Boundary F1", "refined", "Ratio", "Normals, degrees", "refined"]
    print(markdown_table(["Data", "Images", "Prior", *scores_header], table))


if __name__ == "__main__":
    with plain_errors():
        main()
