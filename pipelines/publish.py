"""Upload a pipeline, a stereo model, a metric or the Space to your Hub account. Log in first with `hf auth login`."""

import argparse
import shutil
import tempfile
from pathlib import Path

import apdepth
from apdepth.cli.errors import plain_errors
from apdepth.errors import InputError
from apdepth.hub.uploads import upload

EXAMPLES = Path(__file__).parents[1] / "examples"
# Named one by one, since people put their own photos in that folder.
SPACE_EXAMPLES = ["README.md", "astronaut.jpg", "cat.jpg", "coffee.jpg", "motorcycle.jpg", "rocket.jpg", "pan.mp4"]
SPACE_EXAMPLES += [f"stereo/motorcycle_{name}" for name in ("left.jpg", "right.jpg", "calib.txt")]


def publish_space(folder: Path, repo_id: str, private: bool) -> str:
    """A Space is a repository of its own, so the package and the examples go with it."""
    with tempfile.TemporaryDirectory() as scratch:
        ignore = shutil.ignore_patterns("__pycache__", ".*")
        stage = shutil.copytree(folder, Path(scratch, "space"), ignore=ignore)
        shutil.copytree(Path(apdepth.__file__).parent, stage / "apdepth", ignore=ignore)
        (stage / "examples/stereo").mkdir(parents=True)
        for name in SPACE_EXAMPLES:
            shutil.copy(EXAMPLES / name, stage / "examples" / name)
        patterns = ["README.md", "requirements.txt", "*.py", "apdepth/*", "examples/*"]
        return upload(stage, repo_id, patterns, private, space_sdk="gradio")


def publish(folder: Path, repo_id: str, private: bool) -> str:
    name = folder.resolve().name
    if (folder / "model_index.json").is_file():
        from apdepth.mono.publishing import publish_pipeline

        return publish_pipeline(folder, repo_id, private)
    if (folder / "config.json").is_file():
        from apdepth.stereo.publishing import publish_model

        return publish_model(folder, repo_id, private)
    if (folder / "app.py").is_file():
        return publish_space(folder, repo_id, private)
    if not (folder / f"{name}.py").is_file():
        raise FileNotFoundError(f"{folder} is not a saved pipeline or stereo model, a folder of metrics/, or spaces/.")
    if repo_id.rpartition("/")[2] != name:
        raise InputError(f"evaluate finds a metric by its repository's name, so call it your-name/{name}.")
    return upload(folder, repo_id, ["README.md", f"{name}.py"], private, space_sdk="static")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="a saved model, metrics/depth_metrics, metrics/stereo_metrics or spaces"
    )
    parser.add_argument("repo_id", help="such as your-name/ApDepth")
    parser.add_argument("--public", action="store_true", help="make a new repository public (default: private)")
    options = parser.parse_args(arguments)
    print(publish(options.folder, options.repo_id, private=not options.public))


if __name__ == "__main__":
    with plain_errors():
        main()
