"""Upload a pipeline folder to your Hub account. Log in first with `hf auth login`."""

import argparse
from pathlib import Path

from apdepth.cli.errors import plain_errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("repo_id", help="such as your-name/ApDepth")
    parser.add_argument("--public", action="store_true", help="make a new repository public (default: private)")
    options = parser.parse_args()

    from apdepth.mono.publishing import publish_pipeline

    print(publish_pipeline(options.folder, options.repo_id, private=not options.public))


if __name__ == "__main__":
    with plain_errors():
        main()
