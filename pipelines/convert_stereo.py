"""Convert anything that `apdepth.load_stereo` opens into a Hub-ready folder, and upload it if asked."""

import argparse
from pathlib import Path

from apdepth.cli.errors import plain_errors

CARDS = Path(__file__).parents[1] / "model_cards"
ORIGINAL_CARDS = {"unos": "unos.md", "bridgedepthflow": "bridgedepthflow.md"}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a checkpoint file of UnOS or BridgeDepthFlow, a folder, a Hub id or mini")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--card", type=Path, help="the model card (default: the model's own, or its architecture's)")
    parser.add_argument("--repo_id", help="upload to this repository, which is private if it is new")
    options = parser.parse_args(arguments)

    from apdepth.hub.repository import Repository
    from apdepth.io.atomic import atomic_folder, require_vacant
    from apdepth.stereo.loading import load_stereo
    from apdepth.stereo.publishing import export_model, publish_model

    require_vacant(options.output_dir)
    model = load_stereo(options.model, "cpu")
    if options.card or options.model == "mini":
        cards = [options.card or CARDS / "stereo_mini.md"]
    elif Path(options.model).expanduser().is_file():
        cards = [CARDS / ORIGINAL_CARDS[model.config.model_type]]
    elif not (cards := Repository(options.model).find("README.md")):
        raise FileNotFoundError(f"{options.model} has no README.md. Pass a model card as --card.")
    with atomic_folder(options.output_dir) as scratch:
        export_model(model, scratch, cards[0].read_text(encoding="utf-8-sig"))
    print(f"Wrote {options.output_dir}")
    if options.repo_id:
        print(publish_model(options.output_dir, options.repo_id))


if __name__ == "__main__":
    with plain_errors():
        main()
