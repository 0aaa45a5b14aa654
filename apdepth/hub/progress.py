"""Progress bars while a model loads: one for each download, and none for reading files."""

from typing import Any

from huggingface_hub.utils import tqdm

_SMALLEST_SHOWN = 1_000_000


def download_bar(repo_id: str) -> type[tqdm]:
    """A `tqdm_class` for the Hub's downloads, which is silent about configs and about files that are cached."""

    class DownloadBar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            # A snapshot also counts its files, and its bytes before decompression.
            is_shown = options.get("unit") == "B" and not (options.get("name") or "").endswith(".transfer")
            super().__init__(*args, **options | {"disable": not is_shown, "leave": False, "mininterval": 0.5})

        def display(self, msg: str | None = None, pos: int | None = None) -> bool:
            self.desc = f"Downloading {repo_id}"
            return (self.total or 0) >= _SMALLEST_SHOWN and super().display(msg, pos)

    return DownloadBar


def hide_loading_bars() -> None:
    """For programs. transformers' own `disable_progress_bar` would hide downloads too."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda factory, args, options: factory(*args, **options | {"disable": True}))
