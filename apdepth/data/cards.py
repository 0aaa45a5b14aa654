"""The dataset card of an export, whose header also tells `datasets` where each split lies."""

from pathlib import Path

import pyarrow.parquet as pq
from huggingface_hub import DatasetCard

from apdepth.data.sources import SOURCES
from apdepth.data.task import FORMAT_COLUMN, FORMAT_VERSION
from apdepth.io.atomic import atomic_file
from apdepth.io.tables import markdown_table

_START, _END = "<!-- apdepth: start -->", "<!-- apdepth: end -->"
_COLUMNS = {
    "depth": {
        "image": "RGB photograph",
        "depth": "float32 meters along the optical axis; 0 is unknown",
        "valid": "where depth can be trained on and scored",
        "far": "where the scene is known to lie beyond the valid range",
    },
    "stereo": {
        "left, right": "rectified RGB views",
        "disparity": "float32 pixels: pixel x of the left view matches pixel x - d of the right; 0 is unknown",
        "valid": "where disparity is known",
        "visible": "valid and seen by both cameras; null if unknown",
        "left_next, right_next": "the following frame, or null",
        "fx, fy, cx, cy, doffs, baseline_m": "calibration in pixels and meters, or null",
    },
}


def _description(folder: Path, splits: list[str], task: str) -> str:
    counts = [
        (split, group["source"], group["count_all"], known.credit if (known := SOURCES.get(group["source"])) else "")
        for split in splits
        for group in pq.read_table(folder / "data" / split, columns=["source"])
        .group_by("source", use_threads=False)
        .aggregate([([], "count_all")])
        .to_pylist()
    ]
    columns = {
        "id, source, image_path": "the sample's name, its dataset, and its image's path there",
        **_COLUMNS[task],
        FORMAT_COLUMN: f"the version of this layout, {FORMAT_VERSION}",
    }
    return "\n\n".join(
        [
            f"# {task.capitalize()} data exported by apdepth",
            markdown_table(("Split", "Source", "Samples", "Credit"), counts),
            markdown_table(("Column", "Content"), list(columns.items())),
            f"Open it with `datasets.load_dataset`, streamed or not, or `apdepth.data.load_{task}_dataset`.",
            "The terms of the original data apply to this copy. Check them before you share it.",
        ]
    )


def write_card(folder: Path, task: str) -> None:
    """Describe every finished split. What a user has added to the card outside our markers stays."""
    path = folder / "README.md"
    splits = sorted(shard.parent.name for shard in folder.glob("data/*/00000-of-*.parquet"))
    card = DatasetCard.load(path) if path.exists() else DatasetCard("---\ntask_categories: [depth-estimation]\n---\n")
    files = [{"split": split, "path": f"data/{split}/*.parquet"} for split in splits]
    card.data["configs"] = [{"config_name": "default", "data_files": files}]
    before, after = card.text.partition(_START)[0], card.text.partition(_END)[2]
    card.text = f"{before}{_START}\n{_description(folder, splits, task)}\n{_END}" + (after or "\n")
    with atomic_file(path) as scratch:
        card.save(scratch)
