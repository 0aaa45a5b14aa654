"""Check that a recipe's data has far pixels to supervise, before post-training with far.yaml."""

import argparse
import json
from pathlib import Path

from apdepth.cli.errors import plain_errors
from apdepth.errors import InputError
from apdepth.io.atomic import atomic_folder
from apdepth.training.config import read_config
from apdepth.training.mono.datasets import evenly_spaced, open_set
from apdepth.training.mono.far_audit import far_coverage, write_far_pictures
from apdepth.training.mono.recipe import Recipe


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--config",
        type=Path,
        default=Path(__file__).parents[1] / "training" / "configs" / "far.yaml",
        help="its Virtual KITTI sets are audited, or all its training sets if it has none (default: far.yaml)",
    )
    parser.add_argument("--vkitti_dir", help="audit this copy of Virtual KITTI 2 in place of the config's data")
    parser.add_argument("--samples", type=int, default=20, help="evenly spaced samples of each set (default: 20)")
    parser.add_argument("--output_dir", type=Path, default=Path("output/far_audit"))
    options = parser.parse_args(arguments)
    if options.samples < 1:
        parser.error("--samples must be at least 1")
    own_copy = {"train_sets": [{"location": options.vkitti_dir, "source": "vkitti", "split": "train"}]}
    recipe = read_config(options.config, Recipe, own_copy if options.vkitti_dir else None)
    datasets = [one for one in recipe.training_data if one.source == "vkitti"] or recipe.training_data

    records = []
    with atomic_folder(options.output_dir) as folder:
        for number, rows in enumerate(map(open_set, datasets)):
            for index in evenly_spaced(len(rows), options.samples):
                row = rows[index]
                write_far_pictures(row, recipe.normalisation_quantile, folder / f"{number}_{index:06}")
                records.append({"rgb": row["image_path"], **far_coverage(row)})
        (folder / "coverage.json").write_text(json.dumps(records, indent=2) + "\n")

    gaining = sum(record["added_latent_ratio"] > 0 for record in records)
    if not gaining:
        raise InputError(f"Far supervision adds no latent cell to any of the samples. See {options.output_dir}.")
    print(f"Far supervision adds latent cells to {gaining} of {len(records)} samples. See {options.output_dir}.")


if __name__ == "__main__":
    with plain_errors():
        main()
