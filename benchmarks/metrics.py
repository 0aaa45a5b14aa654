"""Scoring depth maps through `evaluate`: our module, against one that stores the pixels in Arrow until `compute`."""

import argparse
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import datasets
import evaluate
import numpy as np
import pyarrow
import torch

from apdepth import load_metric
from apdepth.evaluation import DEPTH_METRICS, mean_scores, score_depth
from benchmarks.timing import interleave

BATCH = 10
Batch = tuple[np.ndarray, np.ndarray]


class PixelsInArrow(evaluate.Metric):
    """The usual way to write an `evaluate` module, with the same arithmetic as ours."""

    def _info(self) -> evaluate.MetricInfo:
        pixels = datasets.List(datasets.List(datasets.Value("float32")))
        return evaluate.MetricInfo("", "", features=datasets.Features({"predictions": pixels, "references": pixels}))

    def _compute(self, predictions: list[Any], references: list[Any]) -> dict[str, float]:
        return mean_scores(map(score_depth, predictions, references))


def make_batch(noise: float, height: int, width: int) -> Batch:
    """Boxes in front of a slanted wall, with holes in the truth; the prediction is shifted and noisy."""
    rng = np.random.default_rng(0)
    depth = np.tile(np.linspace(8, 3, height, dtype=np.float32)[:, None], (BATCH, 1, width))
    for scene in depth:
        for top, left in rng.integers((height, width), size=(12, 2)):
            scene[top : top + height * 3 // 16, left : left + width * 3 // 16] = rng.uniform(1, 3)
    prediction = np.roll(depth, 1, axis=1) * (1 + noise * rng.standard_normal(depth.shape, dtype=np.float32))
    holes = (rng.random(depth[:, ::8, ::8].shape) < 0.1).repeat(8, axis=1).repeat(8, axis=2)[:, :height, :width]
    return prediction / 10, np.where(holes, 0, depth)


def through(module: evaluate.Metric, batch: Batch, count: int) -> dict[str, float]:
    for _ in range(count // BATCH):
        module.add_batch(predictions=batch[0], references=batch[1])
    return module.compute()


def plain_scores(prediction: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """The published way: `lstsq` on the valid pixels, then each of ten metrics over the whole masked map."""
    valid = reference > 0
    design = np.stack([prediction[valid], np.ones(valid.sum(), dtype=np.float32)], axis=1)
    scale, shift = np.linalg.lstsq(design, reference[valid], rcond=None)[0]
    d, g = torch.from_numpy((prediction * scale + shift).clip(1e-6)), torch.from_numpy(reference)
    mask = torch.from_numpy(valid)

    def mean(values: torch.Tensor) -> torch.Tensor:
        values[~mask] = 0
        return values.sum() / mask.sum()

    scores = {
        "abs_rel": mean((d - g).abs() / g),
        "sq_rel": mean((d - g) ** 2 / g),
        "rmse": mean((d - g) ** 2).sqrt(),
        "rmse_log": mean((d.log() - g.log()) ** 2).sqrt(),
        "log10": mean((d.log10() - g.log10()).abs()),
        **{f"delta{k}": mean((torch.maximum(d / g, g / d) < 1.25**k).float()) for k in (1, 2, 3)},
        "i_rmse": mean((1 / d - 1 / g) ** 2).sqrt(),
        "silog": 100 * (mean((d.log() - g.log()) ** 2) - mean(d.log() - g.log()) ** 2).sqrt(),
    }
    return {name: value.item() for name, value in scores.items()} | {
        "boundary_f1": plain_boundary_f1(d.numpy(), reference)
    }


def plain_boundary_f1(depth: np.ndarray, reference: np.ndarray) -> float:
    """Depth Pro's way: four edge maps of each image for each threshold. Pairs that touch a hole are masked."""
    valid, thresholds = reference > 0, np.linspace(1.05, 1.25, 10)
    shifts = ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1], np.s_[1:]))
    directions = [*shifts, *(pair[::-1] for pair in shifts)]

    def edges(values: np.ndarray, threshold: float) -> Iterator[np.ndarray]:
        inverse = 1 / values.clip(1e-6)
        return ((inverse[a] / inverse[b] > threshold) & valid[a] & valid[b] for a, b in directions)

    def f1(threshold: float) -> float:
        pairs = zip(edges(depth, threshold), edges(reference, threshold), strict=True)
        counts = np.array([[np.count_nonzero(edge) for edge in (a & b, a, b)] for a, b in pairs])
        precision, recall = (counts[:, :1] / counts[:, 1:].clip(1)).mean(axis=0)
        return 2 * precision * recall / (precision + recall) if precision + recall else 0.0

    return float(np.average([f1(threshold) for threshold in thresholds.tolist()], weights=thresholds))


def peak_megabytes(job: Callable[[], object]) -> float:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak + pyarrow.total_allocated_bytes()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", type=int, default=200, help="in tens; the Arrow baseline needs 27 MB for each")
    parser.add_argument("--size", type=int, nargs=2, default=(480, 640), metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--noise", type=float, default=0.005, help="0.1 makes most pixels edges, our slowest case")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)

    batch, ours, arrow = make_batch(options.noise, *options.size), load_metric("depth_metrics"), PixelsInArrow()
    results: dict[str, dict[str, float]] = {}
    ways: dict[str, Callable[[], dict[str, float]]] = {
        "depth_metrics": lambda: through(ours, batch, options.maps),
        "pixels in Arrow": lambda: through(arrow, batch, options.maps),
        "plain loop, without evaluate": lambda: mean_scores(
            scores for _ in range(options.maps // BATCH) for scores in map(plain_scores, *batch)
        ),
    }
    jobs = {name: lambda name=name: results.update({name: ways[name]()}) for name in ways}
    timings = interleave(jobs, options.repeats, warmups=0)
    print(f"{options.maps} maps of {options.size[0]}x{options.size[1]}")
    for name, timing in timings.items():
        gap = max(abs(results[name][metric] / results["depth_metrics"][metric] - 1) for metric in DEPTH_METRICS)
        ratio = timing.median / timings["depth_metrics"].median
        print(f"  {name:30} {timing}  {ratio:5.1f}x  largest relative difference {gap:.0e}")
    for count in (options.maps, 10 * options.maps):
        peak = peak_megabytes(lambda count=count: through(ours, batch, count))  # type: ignore[misc]
        print(f"  depth_metrics, {count} maps: {peak:.1f} MB allocated at the peak")


if __name__ == "__main__":
    main()
