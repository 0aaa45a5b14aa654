"""Convert anything that `apdepth.load_stereo` opens into a Hub-ready folder, and upload it if asked."""

import argparse
import sys

import apdepth


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a checkpoint file of UnOS or BridgeDepthFlow, a folder, a Hub id or mini")
    parser.add_argument("--output_dir", required=True)
    parser.add_argument("--card", help="the model card (default: the model's own, or its architecture's)")
    parser.add_argument("--repo_id", help="upload to this repository, which is private if it is new")
    options = parser.parse_args(arguments)

    folder = apdepth.convert(options.model, options.output_dir, stereo=True, card=options.card)
    print(f"Wrote {folder}")
    if options.repo_id:
        print(apdepth.publish(folder, options.repo_id))


if __name__ == "__main__":
    try:
        main()
    except (apdepth.InputError, OSError) as error:
        sys.exit(f"error: {error}")
