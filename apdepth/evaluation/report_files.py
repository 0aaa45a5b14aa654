"""The files that an evaluation leaves: JSON, CSV, Markdown and pictures."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from apdepth.evaluation.cache import Result, ResultCache
from apdepth.evaluation.comparison import Comparison
from apdepth.evaluation.evaluators import Evaluator
from apdepth.evaluation.predictors.choosing import short_name
from apdepth.evaluation.report import Report, by_source
from apdepth.evaluation.runner import worst_first
from apdepth.io.tables import csv_table
from apdepth.results.folder import OutputFolder
from apdepth.results.folder_identity import content_digest, relative_place

_JSON, _CSV, _MARKDOWN, _PICTURES = "results.json", "per_image.csv", "results.md", "worst"


class ReportFiles:
    """Raises `FileExistsError` at once if the folder holds the report of other models, data or rules."""

    def __init__(
        self, path: Path, evaluators: Sequence[Evaluator], data: dict[str, Any], picture_count: int, overwrite: bool
    ) -> None:
        self.cache = ResultCache(path / ".progress")
        self._evaluators, self._picture_count = evaluators, picture_count
        models = [evaluator.predictor.identity for evaluator in evaluators]
        protocol = {"name": evaluators[0].protocol_name, "changes": evaluators[0].changes}
        folders = [data.get("location"), *(evaluator.predictor.folder for evaluator in evaluators)]
        places = [
            relative_place(Path(folder), path) if folder and Path(folder).exists() else folder for folder in folders
        ]
        subject = content_digest([models, protocol, data | {"location": None}, places])
        self._entry = OutputFolder(path, "evaluate", overwrite).entry(
            "results", inputs=[subject], model=models, settings=protocol, files=[_JSON, _CSV, _MARKDOWN, _PICTURES]
        )
        if not overwrite and (path / _JSON).exists() and not (path / ".apdepth/evaluate").exists():
            # A report of 0.2 has no record. Its names are whole paths, and its digest of the weights is another.
            earlier = json.loads((path / _JSON).read_bytes())
            model, location = (Path(name).name for name in (earlier["model"]["name"], earlier["data"]["location"]))
            is_same = models[0]["name"].endswith(model) and short_name(folders[0] or "").endswith(location)
            if not is_same or earlier["protocol"] != protocol:
                raise self._entry.taken_error(path / _JSON)

    def write(self, report: Report | Comparison, results: Sequence[Sequence[Result]]) -> None:
        """`results` are each evaluator's."""
        sheets: dict[str, list[Result]] = {}
        for evaluator, own in zip(self._evaluators, results, strict=True):
            model = f"{evaluator.predictor.identity['name']}_" if len(results) > 1 else ""
            for source, group in by_source(own).items():
                if worst := worst_first(group, evaluator.ranking)[: self._picture_count]:
                    safe_name = re.sub(r"[^\w-]", "_", model + source)[-50:]
                    sheets[f"{len(sheets) + 1}_{safe_name}.jpg"] = worst
        rows = report.per_image
        texts = {
            _JSON: json.dumps(report.to_dict() | {"pictures": list(sheets)}, indent=2) + "\n",
            _CSV: csv_table(list(rows[0]), [list(row.values()) for row in rows]),
            _MARKDOWN: str(report),
        }
        with self._entry.writing() as scratch:
            for name, text in texts.items():
                (scratch / name).write_text(text, encoding="utf-8", errors="backslashreplace")
            (scratch / _PICTURES).mkdir()
            for name, worst in sheets.items():
                strips = [np.asarray(Image.open(self.cache.picture(result["key"]))) for result in worst]
                Image.fromarray(np.vstack(strips)).save(scratch / _PICTURES / name, quality=90)
