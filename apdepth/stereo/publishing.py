"""Writing a model as a folder that opens without this package, and uploading it."""

import tempfile
from pathlib import Path

from huggingface_hub import HfApi

from apdepth.stereo import StereoModel


def export_model(model: StereoModel, folder: Path, card: str) -> None:
    """Write the model into `folder`, which may hold other things. Each file appears whole, and the card last."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        model.save_pretrained(scratch)
        Path(scratch, "README.md").write_text(card, encoding="utf-8")
        for file in sorted(Path(scratch).iterdir(), key=lambda path: path.name == "README.md"):
            file.replace(folder / file.name)


def publish_model(folder: Path, repo_id: str, private: bool = True) -> str:
    """Upload the model alone, without a run's checkpoints and logs, and return the repository's address."""
    files = ["README.md", "config.json", "model.safetensors"]
    if absent := [name for name in files if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{folder} has no {absent[0]}. Write it with pipelines/convert_stereo.py first.")
    api = HfApi()
    repository = api.create_repo(repo_id, private=private, exist_ok=True)
    code = [path.name for path in folder.glob("*.py")]
    api.upload_folder(repo_id=repository.repo_id, folder_path=folder, allow_patterns=files + code)
    return str(repository)
