"""`depth_metrics` and `stereo_metrics` as `evaluate` modules.

A published one is a single file, with all that it imports from this package inlined. Those modules may need only NumPy.
"""

import html
import inspect
from pathlib import Path
from typing import Any

import evaluate

from apdepth.errors import InputError
from apdepth.evaluation.metric_modules.depth_metrics import DepthMetrics
from apdepth.evaluation.metric_modules.per_image import PerImageMetric
from apdepth.evaluation.metric_modules.stereo_metrics import StereoMetrics
from apdepth.io.outputs import write_output
from apdepth.mono.standalone import single_file_source

METRIC_NAMES = {"depth_metrics": DepthMetrics, "stereo_metrics": StereoMetrics}


def _metric_class(name: str) -> type[PerImageMetric]:
    if name not in METRIC_NAMES:
        raise InputError(f"the metric must be {' or '.join(METRIC_NAMES)}, not {name!r}")
    return METRIC_NAMES[name]


def load_metric(name: str, **options: Any) -> evaluate.Metric:
    """`depth_metrics` or `stereo_metrics`, as `evaluate.load` gives them, from any folder and with no network.

    Example:
        ```python
        apdepth.load_metric("depth_metrics").compute(predictions=[[[0, 1, 2]]], references=[[[2, 3, 4]]])
        ```
    """
    return _metric_class(name)(**options)


def write_metric(name: str, folder: Path, repo_id: str) -> list[str]:
    """Write a static Space from which `evaluate.load(repo_id)` works without apdepth. Returns its files' names."""
    metric = _metric_class(name)
    usage = f'import evaluate\n\nevaluate.load("{repo_id}").compute(predictions=predictions, references=references)'
    text = f"{inspect.getdoc(metric)}\n\nReferences: {metric.citation_text}"
    header = f"title: {name}\ntags: [evaluate, metric, depth-estimation]\nlicense: apache-2.0\nsdk: static"
    files = {
        f"{name}.py": single_file_source(Path(inspect.getfile(metric))),
        "README.md": f"---\n{header}\n---\n\n# {name}\n\n```python\n{usage}\n```\n\n```text\n{text}\n```\n",
        "index.html": f"<!doctype html><h1>{name}</h1><pre>{html.escape(usage)}</pre><pre>{html.escape(text)}</pre>\n",
    }
    for file, content in files.items():
        write_output(folder / file, content.encode())
    return list(files)
