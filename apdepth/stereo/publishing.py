"""Writing a model as a folder that opens without this package, and uploading it."""

from pathlib import Path

from apdepth.hub.uploads import upload
from apdepth.io.atomic import staged_files
from apdepth.stereo import StereoModel


def export_model(model: StereoModel, folder: Path, card: str) -> None:
    """Write the model into `folder`, which may hold other things. Each file appears whole, and the card last."""
    with staged_files(folder, last="README.md") as scratch:
        model.save_pretrained(scratch)
        (scratch / "README.md").write_text(card, encoding="utf-8")


def publish_model(folder: Path, repo_id: str, private: bool = True) -> str:
    """Upload the model alone, without a run's checkpoints and logs, and return the repository's address."""
    code = [path.name for path in folder.glob("*.py")]
    return upload(folder, repo_id, ["README.md", "config.json", "model.safetensors", *code], private)
