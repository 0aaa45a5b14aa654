"""Turning a pipeline into a folder that is ready for the Hub, and uploading it."""

from pathlib import Path

from huggingface_hub import HfApi

from apdepth.io.atomic import atomic_folder
from apdepth.mono.pipeline_apdepth import ApDepthPipeline

PIPELINE_FILES = ["README.md", "model_index.json", "pipeline.py", "prior/*", "unet/*", "vae/*"]
"""Logs, checkpoints and whatever else shares a pipeline's folder stay at home."""


def export_pipeline(pipeline: ApDepthPipeline, folder: Path, card: Path) -> None:
    """Write a new folder that opens without this package, with `card` as its model card."""
    text = card.read_bytes()
    with atomic_folder(folder) as scratch:
        pipeline.save_pretrained(scratch)
        (scratch / "README.md").write_bytes(text)


def publish_pipeline(folder: Path, repo_id: str, private: bool = True) -> str:
    """Upload a saved pipeline in one commit, and return the repository's address."""
    for pattern in PIPELINE_FILES:
        if not any(folder.glob(pattern)):
            raise FileNotFoundError(f"{folder} has no {pattern}. Write the folder with pipelines/convert.py first.")
    api = HfApi()
    repository = api.create_repo(repo_id, private=private, exist_ok=True)
    # Deleting first keeps weights in an older form from shadowing the new ones.
    api.upload_folder(
        repo_id=repository.repo_id, folder_path=folder, allow_patterns=PIPELINE_FILES, delete_patterns=PIPELINE_FILES
    )
    return str(repository)
