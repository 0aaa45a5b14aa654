"""Scoring one process's share of the data."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from apdepth import __version__
from apdepth.data.task import Sample
from apdepth.errors import InputError
from apdepth.evaluation.cache import Result, ResultCache
from apdepth.evaluation.evaluators import Evaluator
from apdepth.evaluation.pictures import error_strip
from apdepth.io.arrays import as_array, as_plane
from apdepth.io.background import in_background
from apdepth.io.images import read_image
from apdepth.results.folder_identity import content_digest


def _complete(row: Sample, index: int) -> Sample:
    """A row in the form that the loaders give, from one that has at least the pictures and the ground truth."""
    *pictures, truth = ("left", "right", "disparity") if "left" in row else ("image", "depth")
    if missing := [column for column in (*pictures, truth) if column not in row]:
        raise InputError(f"a row lacks {', '.join(missing)}. Open the data with load_depth_dataset or its stereo twin.")
    values = as_plane(as_array(row[truth]))
    if values.dtype.kind != "f":
        raise InputError(f"the {truth} of row {index} holds integers, whose unit is not known. Convert it to floats.")
    valid = as_plane(as_array(row["valid"])).astype(bool) if "valid" in row else np.isfinite(values) & (values > 0)
    complete = {"id": str(row.get("id", index)), "source": row.get("source", "data"), truth: values, "valid": valid}
    for name in pictures:
        complete[name] = np.array(read_image(row[name]))
    if "left" in row:
        complete |= {name: row.get(name) for name in ("visible", "fx", "baseline_m", "doffs")}
    return complete | {"image_path": row.get("image_path", complete["id"])}


def _rows(datasets: Iterable[Any], rank: int, processes: int) -> Iterator[Sample]:
    """The next rows are decoded while the models work on this one."""

    def readers() -> Iterator[Any]:
        for dataset in datasets:
            if hasattr(dataset, "__len__"):
                yield from (partial(dataset.__getitem__, index) for index in range(len(dataset)))
            else:
                yield from (partial(dict, row) for row in dataset)

    share = islice(enumerate(readers()), rank, None, processes)
    return in_background(lambda numbered: _complete(numbered[1](), numbered[0]), share)


def worst_first(results: Sequence[Result], ranking: str) -> list[Result]:
    return sorted((result for result in results if result["scores"]), key=lambda result: -result["scores"][ranking])


def _cached_result(evaluator: Evaluator, row: Sample, cache: ResultCache, worst: list[Result], count: int) -> Result:
    """An image is drawn while it is among the `count` worst so far. So the worst of all are not run twice."""

    def lacks_picture(result: Result) -> bool:
        leaders = worst_first([*worst, result], evaluator.ranking)[:count]
        return any(leader is result for leader in leaders) and not cache.has_picture(result)

    predictor = evaluator.predictor
    key = content_digest([__version__, predictor.identity, predictor.stamp(row), evaluator.rules(row["source"]), row])
    result = cache.get(key)
    if result is None or lacks_picture(result):
        result, maps = evaluator.score(row)
        result["key"], picture = key, None
        if maps and lacks_picture(result):
            picture = error_strip(maps(), f"{row['id']}: {evaluator.ranking} {result['scores'][evaluator.ranking]:.3f}")
        cache.add(result, picture)
    worst[:] = worst_first([*worst, result], evaluator.ranking)[:count]
    return result


def score_share(
    datasets: Sequence[Any],
    evaluators: Sequence[Evaluator],
    cache: ResultCache | None,
    picture_count: int,
    rank: int,
    processes: int,
) -> list[list[Result]]:
    """Each evaluator's result for every `processes`-th image, from number `rank`."""
    is_sized = all(hasattr(dataset, "__len__") for dataset in datasets)
    total = len(range(rank, sum(map(len, datasets)), processes)) if is_sized else None
    worst: list[dict[str, list[Result]]] = [defaultdict(list) for _ in evaluators]
    results = []
    for row in tqdm(_rows(datasets, rank, processes), total=total, unit="image", disable=rank > 0):
        try:
            results.append(
                [
                    _cached_result(evaluator, row, cache, own[row["source"]], picture_count)
                    if cache
                    else evaluator.score(row)[0]
                    for evaluator, own in zip(evaluators, worst, strict=True)
                ]
            )
        except InputError as error:
            raise InputError(f"{row['image_path']}: {error}") from error
    return results
