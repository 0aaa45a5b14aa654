"""Build a bundled model from its data, stage by stage. Run it from the repository's root, and again to resume."""

import argparse
from pathlib import Path

from apdepth.cli.errors import plain_errors
from apdepth.training.config import read_config
from apdepth.training.stages import Stages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="one of the files in training/configs/bundled/")
    read_config(parser.parse_args().config, Stages).run()


if __name__ == "__main__":
    with plain_errors():
        main()
