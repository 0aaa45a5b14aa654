"""Uploading chosen files of a folder to the user's Hub account."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import httpx

from apdepth.errors import InputError


def upload(folder: Path, repo_id: str, patterns: Sequence[str], private: bool = True, **space: Any) -> str:
    """Replace the files that match `patterns` in one commit, and return the address. `space_sdk=` makes it a Space.

    Whatever else the folder holds, such as logs and checkpoints, stays at home.
    """
    for pattern in patterns:
        if not any(folder.glob(pattern)):
            raise FileNotFoundError(f"{folder} has no {pattern}, so it is not ready. `apdepth convert` writes one.")
    api, kind = HfApi(), "space" if space else "model"
    try:
        repository = api.create_repo(repo_id, repo_type=kind, private=private, exist_ok=True, **space)
        api.upload_folder(
            repo_id=repository.repo_id,
            repo_type=kind,
            folder_path=folder,
            allow_patterns=list(patterns),
            delete_patterns=list(patterns),  # Weights in an older form would shadow the new ones.
        )
    except HFValidationError as error:
        raise InputError(f"{repo_id} is no Hub id of the form owner/name: {error}") from error
    except httpx.TransportError as error:
        raise ConnectionError(f"The Hub could not be reached, so {repo_id} is not uploaded: {error}") from error
    return str(repository)
