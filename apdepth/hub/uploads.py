"""Uploading chosen files of a folder to the user's Hub account."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import HfApi


def upload(
    folder: Path, repo_id: str, patterns: Sequence[str], private: bool = True, space_sdk: str | None = None
) -> str:
    """Replace the files that match `patterns` in one commit, and return the address. `space_sdk` makes it a Space.

    Whatever else the folder holds, such as logs and checkpoints, stays at home.
    """
    for pattern in patterns:
        if not any(folder.glob(pattern)):
            raise FileNotFoundError(
                f"{folder} has no {pattern}, so it is not ready. The scripts in pipelines/ write one."
            )
    api, kind = HfApi(), "space" if space_sdk else "model"
    repository = api.create_repo(repo_id, repo_type=kind, space_sdk=space_sdk, private=private, exist_ok=True)
    api.upload_folder(
        repo_id=repository.repo_id,
        repo_type=kind,
        folder_path=folder,
        allow_patterns=list(patterns),
        delete_patterns=list(patterns),  # Weights in an older form would shadow the new ones.
    )
    return str(repository)
