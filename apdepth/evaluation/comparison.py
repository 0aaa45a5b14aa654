"""Several models on the same images: paired differences, with bootstrap intervals."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from apdepth import __version__
from apdepth.evaluation.report import Report, bullet_list, by_source
from apdepth.io.tables import markdown_table

_RESAMPLES, _FEWEST_IMAGES = 4000, 5
_HEADLINE_METRICS = ("epe", "d1_all", "abs_rel", "delta1", "boundary_f1")
_HIGHER_IS_BETTER = ("delta1", "boundary_f1")
_METHOD = (
    "A difference is the mean over the same images, with its 95% bootstrap interval, which needs "
    f"{_FEWEST_IMAGES} images. It is called better or worse if that excludes 0. Images count as independent."
)


def bootstrap_interval(values: np.ndarray) -> np.ndarray:
    """2xM: the 95% interval of the mean of each column of NxM `values`.

    Plain percentiles are too narrow for few images, so they are expanded as in Hesterberg (2015), "What teachers should
    know about the bootstrap".
    """
    from scipy.special import ndtr, stdtrit

    count, rng = len(values), np.random.default_rng(0)
    sums = [np.bincount(rng.integers(count, size=count), minlength=count) @ values for _ in range(_RESAMPLES)]
    tail = ndtr(math.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.025))
    return np.quantile(sums, [tail, 1 - tail], axis=0) / count


def _paired(first: list[dict[str, Any]], other: list[dict[str, Any]], names: tuple[str, ...]) -> dict[str, Any]:
    values = np.array([[[row[name] for name in names] for row in rows] for rows in (first, other)], dtype=float)
    values = values[:, ~np.isnan(values).all(axis=(0, 2))]
    if not (count := values.shape[1]):
        return {}
    differences = values[1] - values[0]
    intervals = bootstrap_interval(differences).T.tolist() if count >= _FEWEST_IMAGES else [None] * len(names)
    return {
        name: {"images": count, "means": means, "difference": means[1] - means[0], "interval": interval}
        for name, means, interval in zip(names, values.mean(axis=1).T.tolist(), intervals, strict=True)
        if not math.isnan(sum(means))
    }


def _difference_text(metric: str, pair: dict[str, Any]) -> str:
    if pair["interval"] is None:
        return f"{pair['difference']:+.4f}"
    low, high = pair["interval"]
    judgment = "" if low <= 0 <= high else " better" if (low > 0) == (metric in _HIGHER_IS_BETTER) else " worse"
    return f"{pair['difference']:+.4f} ({low:+.4f} to {high:+.4f}){judgment}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `apdepth.evaluate` returns for several models: their `reports` by name. It prints as one table."""

    reports: dict[str, Report]

    @cached_property
    def differences(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Each later model minus the first, as `[model][source][metric]`, with the number of `images`, the two `means`,
        their `difference` and its 95% `interval`. Several sources are also pooled, as `"all sources"`."""

        def groups(report: Report) -> dict[str, list[dict[str, Any]]]:
            return by_source(report.per_image) | ({"all sources": report.per_image} if len(report.sources) > 1 else {})

        (_, first), *others = self.reports.items()
        base = groups(first)
        return {
            name: {source: _paired(base[source], rows, first.metric_names) for source, rows in groups(other).items()}
            for name, other in others
        }

    @property
    def per_image(self) -> list[dict[str, Any]]:
        return [{"model": name, **row} for name, report in self.reports.items() for row in report.per_image]

    def to_dict(self) -> dict[str, Any]:
        """The content of `results.json`."""
        reports = {name: report.to_dict() for name, report in self.reports.items()}
        return {"apdepth": __version__, "reports": reports, "differences": self.differences}

    def __repr__(self) -> str:
        first, *others = self.reports
        header = ["source", "images", "metric", first]
        for name in others:
            header += [name, f"minus {first} (95% interval)"]
        rows = []
        for source, metrics in self.differences[others[0]].items():
            for metric in filter(metrics.__contains__, _HEADLINE_METRICS):
                row = [source, metrics[metric]["images"], metric, f"{metrics[metric]['means'][0]:.4f}"]
                for pair in (self.differences[name][source][metric] for name in others):
                    row += [f"{pair['means'][1]:.4f}", _difference_text(metric, pair)]
                rows.append(row)
        facts = [*self.reports[first].shared_facts(), _METHOD]
        facts += [fact for report in self.reports.values() for fact in report.model_facts()]
        facts += self.reports[first].source_facts()
        for name in others:
            facts += [f"For {name}: {fact}" for fact in self.reports[name].source_facts() if fact not in facts]
        return "\n\n".join(["# Comparison", markdown_table(header, rows), bullet_list(facts)])

    _repr_markdown_ = __repr__
