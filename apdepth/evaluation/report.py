"""The files that an evaluation leaves: JSON, CSV, Markdown and pictures."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from apdepth import __version__
from apdepth.data.sources import SOURCES
from apdepth.errors import InputError, some_of
from apdepth.evaluation.averages import mean_scores
from apdepth.evaluation.journal import Journal
from apdepth.evaluation.judges import Judge
from apdepth.evaluation.pictures import stack
from apdepth.evaluation.runner import Result, worst_first
from apdepth.io.atomic import atomic_file
from apdepth.io.tables import csv_table, markdown_table, markdown_text

_JSON, _CSV, _MARKDOWN, _PICTURES = "results.json", "per_image.csv", "results.md", "worst"


def _without_infinity(value: Any) -> Any:
    """JSON has no infinity, so an absent limit is written as null."""
    if isinstance(value, Mapping):
        return {name: _without_infinity(item) for name, item in value.items()}
    return None if value == math.inf else value


def _write_text(path: Path, text: str) -> None:
    with atomic_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def _pairs(fields: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in fields.items() if value is not None)


@dataclass(frozen=True)
class Report:
    """`data` says which data was asked for, and `changes` which of the protocol's rules were replaced."""

    folder: Path
    judge: Judge
    data: Mapping[str, Any]
    changes: Mapping[str, Any]

    @property
    def _settings(self) -> dict[str, Any]:
        protocol = {"name": self.judge.protocol_name, "changes": self.changes}
        return _without_infinity({"model": self.judge.predictor.identity, "data": self.data, "protocol": protocol})

    def _earlier(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / _JSON).read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            return {}

    def require_no_other(self) -> None:
        """Refuse to replace files that another model, protocol or program wrote."""
        taken = [name for name in (_JSON, _CSV, _MARKDOWN, _PICTURES) if (self.folder / name).exists()]
        earlier = self._earlier()
        if taken and (other := [name for name, value in self._settings.items() if earlier.get(name) != value]):
            raise FileExistsError(
                f"{self.folder / taken[0]} is from another {' and '.join(other)}. "
                "Choose another --output_dir, or pass --overwrite."
            )

    def _source_entry(self, source: str, results: Sequence[Result]) -> dict[str, Any]:
        skipped = [result["id"] for result in results if result["scores"] is None]
        notes = self.judge.notes(source, [result["details"] for result in results])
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
            "rules": self.judge.rules(source),
            "notes": notes,
        }

    def _markdown(self, sources: Mapping[str, Mapping[str, Any]]) -> str:
        def cell(entry: Mapping[str, Any], metric: str, style: str) -> str:
            return format(entry["metrics"][metric], style).removesuffix("%") if metric in entry["metrics"] else "-"

        identity, metrics = dict(self.judge.predictor.identity), self.judge.metrics
        name = identity.pop("name")
        rows = [
            (source, entry["images"], *(cell(entry, metric, ".4f") for metric in metrics))
            for source, entry in sources.items()
        ]
        parts = [f"# {markdown_text(name)}", markdown_table(("source", "images", *metrics), rows)]
        if "delta1" in metrics:
            brief = [f"{cell(entry, 'abs_rel', '.1%')} / {cell(entry, 'delta1', '.1%')}" for entry in sources.values()]
            parts.append(markdown_table(("AbsRel / delta1, in percent", *sources), [(name, *brief)]))
        changed = f", with {_pairs(self.changes)}" if self.changes else ""
        facts = [
            *([f"Model: {_pairs(identity)}"] if identity else []),
            f"Data: {_pairs(self.data)}",
            f"Protocol: {self.judge.protocol_name}{changed}. Images are scored one by one and have equal weight.",
            *(
                " ".join([f"Source {source}: {entry['rules']['summary']}.", *entry["notes"]])
                for source, entry in sources.items()
            ),
        ]
        return "\n\n".join([*parts, "\n".join(f"- {markdown_text(fact)}" for fact in facts)]) + "\n"

    def _csv(self, results: Sequence[Result]) -> str:
        details = dict.fromkeys(name for result in results for name in result["details"])
        numbers = [*self.judge.metrics, *details]
        rows = [
            [result["source"], result["id"], *map(((result["scores"] or {}) | result["details"]).get, numbers)]
            for result in results
        ]
        return csv_table(("source", "id", *numbers), rows)

    def write(self, results: Sequence[Result], journal: Journal, picture_count: int) -> str:
        """Write the files for these results, and return the Markdown."""
        groups: dict[str, list[Result]] = {}
        for result in results:
            groups.setdefault(result["source"], []).append(result)
        sources = {source: self._source_entry(source, group) for source, group in groups.items()}
        if not any(entry["images"] for entry in sources.values()):
            notes = " ".join(note for entry in sources.values() for note in entry["notes"])
            raise InputError(f"there is nothing to score in {self.data['location']}. {notes}")

        sheets = {}
        for number, (source, group) in enumerate(groups.items(), start=1):
            if worst := worst_first(group, self.judge.ranking)[:picture_count]:
                safe_name = re.sub(r"[^\w-]", "_", source)[:50]
                sheets[f"{number}_{safe_name}.jpg"] = [journal.picture(result["key"]) for result in worst]
        for outdated in set(self._earlier().get("pictures", ())) - set(sheets):
            (self.folder / _PICTURES / Path(outdated).name).unlink(missing_ok=True)

        # The JSON comes first, as it tells a later run whose files these are.
        summary = {"apdepth": __version__, **self._settings, "sources": sources, "pictures": list(sheets)}
        _write_text(self.folder / _JSON, json.dumps(_without_infinity(summary), indent=2) + "\n")
        _write_text(self.folder / _CSV, self._csv(results))
        _write_text(self.folder / _MARKDOWN, markdown := self._markdown(sources))
        for name, strips in sheets.items():
            with atomic_file(self.folder / _PICTURES / name) as scratch:
                stack([Image.open(strip) for strip in strips]).save(scratch, quality=90)
        return markdown
