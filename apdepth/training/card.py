"""The model card of a run. Nothing in it names a local path."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from apdepth.hub.ids import is_hub_id
from apdepth.io.tables import markdown_table
from apdepth.model_names import MODELS, STEREO_MODELS
from apdepth.training.data_config import DataConfig
from apdepth.training.validation import Scores

CARD_FILE = "README.md"
_METRICS = {"abs_rel": "AbsRel", "delta1": "δ1", "d1_all": "D1 (%)", "epe": "EPE (px)"}


@dataclass(frozen=True)
class Card:
    """What a trainer has to say about its model: `usage` and `terms` in Markdown, and a table of its `settings`."""

    config: DataConfig[Any, Any]
    title: str
    metadata: Mapping[str, Any]
    usage: str
    settings: Mapping[str, object]
    terms: str

    def write(self, folder: Path, step: int, scores: Scores) -> None:
        config = self.config
        base = None if config.init_checkpoint else config.pretrained_model_name_or_path
        base_id = base if base and is_hub_id(base) else None
        datasets = [one.location for one in config.training_data if is_hub_id(one.location)]
        metadata = ModelCardData(license="other", base_model=base_id, datasets=datasets or None, **self.metadata)
        local = "a local model" if base or config.init_checkpoint else "new weights"
        start = base if base in (*MODELS, *STEREO_MODELS) else base_id or local
        settings = {"Started from": start, **self.settings, "Learning rate": config.learning_rate, "Seed": config.seed}
        sections = [
            f"---\n{metadata.to_yaml()}\n---",
            f"# {self.title}, trained for {step} steps",
            self.usage.strip(),
            "## Training",
            markdown_table(["Setting", "Value"], [row for row in settings.items() if row[1] is not None]),
            "## Validation",
            _score_table(scores) if scores else "This run had no validation data.",
            "## Terms",
            self.terms.strip(),
        ]
        (folder / CARD_FILE).write_text("\n\n".join(sections) + "\n", encoding="utf-8")


def _score_table(scores: Scores) -> str:
    rows = [(name, _METRICS[key], f"{one[key]:.4f}") for name, one in scores.items() for key in _METRICS if key in one]
    return markdown_table(["Set", "Metric", "Value"], rows)
