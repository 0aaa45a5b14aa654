"""Convert anything that `apdepth.load` opens into one Hub-ready folder, with its prior and without a text encoder."""

import argparse
from pathlib import Path

import apdepth
from apdepth.cli.errors import plain_errors
from apdepth.cli.model_options import add_checkpoint_options
from apdepth.model_names import find_named

CARDS = Path(__file__).parents[1] / "model_cards"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_checkpoint_options(parser)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="of the saved weights")
    parser.add_argument("--card", type=Path, help="the model card (default: that of mini or large, or a general one)")
    options = parser.parse_args()

    from apdepth.io.atomic import require_vacant
    from apdepth.mono.publishing import export_pipeline

    require_vacant(options.output_dir)
    pipeline = apdepth.load(options.model, options.prior, "cpu", options.dtype, base=options.base)
    name = options.model or "mini"
    has_own_card = name in ("mini", "large") and find_named(name) and options.prior is None
    export_pipeline(pipeline, options.output_dir, options.card or CARDS / f"{name if has_own_card else 'apdepth'}.md")
    print(f"Wrote {options.output_dir}")


if __name__ == "__main__":
    with plain_errors():
        main()
