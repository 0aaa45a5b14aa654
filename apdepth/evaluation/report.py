"""One model's scores on a dataset."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from apdepth import __version__
from apdepth.data.sources import SOURCES
from apdepth.errors import InputError, some_of
from apdepth.evaluation.averages import mean_scores
from apdepth.evaluation.cache import Result
from apdepth.evaluation.evaluators import Evaluator
from apdepth.io.tables import markdown_table, markdown_text


def _without_infinity(value: Any) -> Any:
    """JSON has no infinity, so an absent limit is written as null."""
    if isinstance(value, Mapping):
        return {name: _without_infinity(item) for name, item in value.items()}
    return None if value == math.inf else value


def _pairs(fields: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in fields.items() if value is not None)


def by_source(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result["source"], []).append(result)
    return groups


def bullet_list(facts: Sequence[str]) -> str:
    return "\n".join(f"- {markdown_text(fact)}" for fact in facts) + "\n"


def _source_entry(evaluator: Evaluator, source: str, results: Sequence[Result]) -> dict[str, Any]:
    skipped = [result["id"] for result in results if result["scores"] is None]
    notes = evaluator.notes(source, [result["details"] for result in results])
    if skipped:
        notes.append(f"{len(skipped)} image(s) have no valid pixel and are left out: {some_of(skipped)}.")
    splits = SOURCES[source].splits if source in SOURCES else {}
    sizes = {name: split.count for name, split in splits.items() if split.count}
    if sizes and len(results) not in sizes.values():
        notes.append(f"These {len(results)} images are no official split ({_pairs(sizes)}).")
    return {
        "images": len(results) - len(skipped),
        "skipped": skipped,
        "metrics": mean_scores(result["scores"] for result in results),
        "rules": evaluator.rules(source),
        "notes": notes,
    }


@dataclass(frozen=True, repr=False)
class Report:
    """What `apdepth.evaluate` returns for one model. It prints as a Markdown table.

    Attributes:
        model, data, protocol: What was scored, on what, and how.
        sources: For each source, its `metrics`, number of `images`, `skipped` ids, `rules` and `notes`.
        per_image: A flat row for each image, ready for `pandas.DataFrame`. A metric that it lacks is `None`.
    """

    model: dict[str, Any]
    data: dict[str, Any]
    protocol: dict[str, Any]
    sources: dict[str, dict[str, Any]]
    per_image: list[dict[str, Any]]
    metric_names: tuple[str, ...]

    @classmethod
    def of(cls, evaluator: Evaluator, results: Sequence[Result], data: dict[str, Any]) -> "Report":
        sources = {source: _source_entry(evaluator, source, group) for source, group in by_source(results).items()}
        if not any(entry["images"] for entry in sources.values()):
            notes = " ".join(note for entry in sources.values() for note in entry["notes"])
            raise InputError(f"there is nothing to score in {data.get('location', 'the dataset')}. {notes}")
        numbers = dict.fromkeys([*evaluator.metrics, *(name for result in results for name in result["details"])])
        rows = [
            {"source": result["source"], "id": result["id"], **numbers, **(result["scores"] or {}), **result["details"]}
            for result in results
        ]
        protocol = {"name": evaluator.protocol_name, "changes": dict(evaluator.changes)}
        return cls(evaluator.predictor.identity, data, protocol, sources, rows, evaluator.metrics)

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """The means, by source and then by metric."""
        return {source: entry["metrics"] for source, entry in self.sources.items()}

    def to_dict(self) -> dict[str, Any]:
        """The content of `results.json`."""
        fields = {name: getattr(self, name) for name in ("model", "data", "protocol", "sources")}
        return {"apdepth": __version__, **_without_infinity(fields)}

    def model_facts(self) -> list[str]:
        details = _pairs(self.model | {"name": None})
        return [f"Model {self.model['name']}: {details}"] if details else []

    def source_facts(self) -> list[str]:
        return [
            " ".join([f"Source {source}: {entry['rules']['summary']}.", *entry["notes"]])
            for source, entry in self.sources.items()
        ]

    def shared_facts(self) -> list[str]:
        changed = f", with {_pairs(self.protocol['changes'])}" if self.protocol["changes"] else ""
        protocol = f"Protocol: {self.protocol['name']}{changed}. Images are scored one by one and have equal weight."
        return [f"Data: {_pairs(self.data)}", protocol] if self.data else [protocol]

    def __repr__(self) -> str:
        def cell(entry: Mapping[str, Any], metric: str, style: str) -> str:
            return format(entry["metrics"][metric], style).removesuffix("%") if metric in entry["metrics"] else "-"

        name, sources = self.model["name"], self.sources
        rows = [
            (source, entry["images"], *(cell(entry, metric, ".4f") for metric in self.metric_names))
            for source, entry in sources.items()
        ]
        parts = [f"# {markdown_text(name)}", markdown_table(("source", "images", *self.metric_names), rows)]
        if "delta1" in self.metric_names:
            brief = [f"{cell(entry, 'abs_rel', '.1%')} / {cell(entry, 'delta1', '.1%')}" for entry in sources.values()]
            parts.append(markdown_table(("AbsRel / delta1, in percent", *sources), [(name, *brief)]))
        return "\n\n".join([*parts, bullet_list([*self.shared_facts(), *self.model_facts(), *self.source_facts()])])

    _repr_markdown_ = __repr__
