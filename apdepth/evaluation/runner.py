"""Scoring one process's share of the data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from datasets import Dataset
from tqdm.auto import tqdm

from apdepth import __version__
from apdepth.data.task import Sample
from apdepth.errors import InputError
from apdepth.evaluation.journal import Journal, result_key
from apdepth.evaluation.judges import Judge
from apdepth.evaluation.pictures import comparison_strip
from apdepth.io.atomic import atomic_file

Result = dict[str, Any]
"""One image's `key`, `source`, `id`, `scores` (`None` without a valid pixel) and `details`."""


def _read_ahead(positions: Sequence[tuple[Dataset, int]]) -> Iterator[Sample]:
    """Decode the next row while the model works on this one."""
    with ThreadPoolExecutor(1) as pool:
        current = None
        for dataset, index in positions:
            previous, current = current, pool.submit(dataset.__getitem__, index)
            if previous:
                yield previous.result()
        if current:
            yield current.result()


def worst_first(results: Sequence[Result], ranking: str) -> list[Result]:
    return sorted((result for result in results if result["scores"]), key=lambda result: -result["scores"][ranking])


def score_share(
    datasets: Sequence[Dataset], judge: Judge, journal: Journal, picture_count: int, rank: int = 0, processes: int = 1
) -> list[Result]:
    """Score every `processes`-th image, from number `rank`, unless the journal has it already.

    An image is drawn while it is among its source's worst so far. That covers the worst of all, and none of them has
    to be predicted twice.
    """
    positions = [(dataset, index) for dataset in datasets for index in range(len(dataset))][rank::processes]
    results: list[Result] = []
    worst: dict[str, list[Result]] = defaultdict(list)

    def lacks_picture(result: Result) -> bool:
        leaders = worst_first([*worst[result["source"]], result], judge.ranking)[:picture_count]
        return any(leader is result for leader in leaders) and not journal.picture(result["key"]).exists()

    for row in tqdm(_read_ahead(positions), total=len(positions), unit="image", disable=rank > 0):
        source = row["source"]
        settings = {"apdepth": __version__, "predictor": judge.predictor.identity, "rules": judge.rules(source)}
        key = result_key(settings, row, judge.predictor.stamp(row))
        result = journal.get(key)
        if result is None or lacks_picture(result):
            try:
                verdict = judge.judge(row)
            except ValueError as error:
                raise InputError(f"{row['image_path']}: {error}") from error
            result = {"key": key, "source": source, "id": row["id"], "scores": verdict.scores}
            result["details"] = verdict.details
            if verdict.comparison and lacks_picture(result):
                title = f"{row['id']}: {judge.ranking} {result['scores'][judge.ranking]:.3f}"
                with atomic_file(journal.picture(key)) as scratch:
                    comparison_strip(verdict.comparison(), title).save(scratch, compress_level=1)
            journal.add(result)
        worst[source] = worst_first([*worst[source], result], judge.ranking)[:picture_count]
        results.append(result)
    return results
