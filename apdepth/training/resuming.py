"""Decides where a run starts, and refuses every start that would overwrite or silently change another run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from apdepth.errors import InputError
from apdepth.training.card import CARD_FILE
from apdepth.training.checkpoints import list_checkpoints, read_state
from apdepth.training.config import read_config, validate_config
from apdepth.training.run_config import RunConfig

CONFIG_FILE = "config.yaml"


def find_checkpoint(config: RunConfig) -> Path | None:
    """The checkpoint to resume, or `None` to start at step 0."""
    folder, wanted = config.output_dir, config.resume_from_checkpoint
    occupied = folder.exists() and any(not path.name.startswith(".partial-") for path in folder.iterdir())
    if occupied and (wanted is None or not (folder / CONFIG_FILE).exists()):
        advice = ", or pass --resume_from_checkpoint latest" if (folder / CONFIG_FILE).exists() else ""
        raise FileExistsError(f"{folder} already exists and is not empty. Choose another --output_dir{advice}.")
    if wanted is None:
        return None

    latest = next(reversed(list_checkpoints(folder).values()), None)
    checkpoint = latest if str(wanted) == "latest" else wanted if wanted.exists() else folder / wanted
    if checkpoint is None:
        if (folder / CARD_FILE).exists():
            raise FileExistsError(f"{folder} holds a finished model and no checkpoint. Choose another --output_dir.")
        if occupied:
            _require_same_settings(read_config(folder / CONFIG_FILE, type(config)), config, folder)
        return None

    state = read_state(checkpoint)
    if occupied and not (latest and latest.samefile(checkpoint)):
        raise FileExistsError(
            f"{checkpoint} is not the latest checkpoint of {folder}, so resuming it would overwrite other work. "
            "Choose another --output_dir."
        )
    if state["step"] > config.max_train_steps:
        raise InputError(f"{checkpoint} is already past max_train_steps {config.max_train_steps}.")
    _require_same_settings(validate_config(state["config"], type(config), checkpoint), config, checkpoint)
    return checkpoint


def with_original_start(config: RunConfig, checkpoint: Path | None) -> RunConfig:
    """The config as it is stored, with what a resumed run takes over from its first start."""
    if checkpoint:
        saved = read_state(checkpoint)["config"]
    else:
        path = config.output_dir / CONFIG_FILE
        saved = read_config(path, dict) if path.exists() else dict(config)
    return config.model_copy(update=config.kept_on_resume(saved))


def require_same(saved: Mapping[str, Any], now: Mapping[str, Any], origin: Path) -> None:
    if changes := [f"\n  {key} was {saved[key]}, and is now {now[key]}" for key in now if saved[key] != now[key]]:
        raise InputError(
            f"Cannot resume {origin}, because the run has changed:{''.join(changes)}\n"
            f"Undo that: --config takes the run's own {CONFIG_FILE}, and `apdepth upgrade` restores what a run of an "
            "earlier version needs. Or start a new run from its weights with --init_checkpoint and another "
            "--output_dir."
        )


def _require_same_settings(saved: RunConfig, now: RunConfig, origin: Path) -> None:
    require_same(saved.fixed_settings(), now.fixed_settings(), origin)
