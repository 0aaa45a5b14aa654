"""`checkpoint-<step>` folders. They hold safetensors and JSON only, and appear and disappear whole."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from apdepth.errors import InputError
from apdepth.hub.repository import read_tensors
from apdepth.io.atomic import atomic_folder
from apdepth.mono.checkpoints import STATE_FILE

FORMAT_VERSION = 2
OPTIMIZER_FILE = "optimizer.safetensors"


def list_checkpoints(output_dir: Path) -> dict[int, Path]:
    """The checkpoints of a run by their step, oldest first."""
    matches = (re.fullmatch(r"checkpoint-(\d+)", path.name) for path in output_dir.glob("checkpoint-*"))
    return dict(sorted((int(match[1]), output_dir / match[0]) for match in matches if match))


def save_checkpoint(
    output_dir: Path, state: dict[str, Any], save_weights: Callable[[Path], None], optimizer: torch.optim.Optimizer
) -> None:
    """Write the checkpoint of `state["step"]`. The optimizer must have been given named parameters."""
    moments = {
        f"{name}/{kind}": tensor.contiguous()
        for name, parameter in _named_parameters(optimizer).items()
        for kind, tensor in optimizer.state.get(parameter, {}).items()
    }
    with atomic_folder(output_dir / f"checkpoint-{state['step']}") as scratch:
        save_weights(scratch)
        save_file(moments, scratch / OPTIMIZER_FILE)
        write_state(scratch, state)


def write_state(checkpoint: Path, state: dict[str, Any]) -> None:
    (checkpoint / STATE_FILE).write_text(json.dumps(state | {"format_version": FORMAT_VERSION}, indent=2) + "\n")


def read_state(checkpoint: Path) -> dict[str, Any]:
    path = checkpoint / STATE_FILE
    if not path.is_file():
        raise FileNotFoundError(f"{checkpoint} has no {STATE_FILE}, so it is not a checkpoint that can be resumed.")
    try:
        state = json.loads(path.read_bytes())
        version = state["format_version"]
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} is damaged. Remove {checkpoint} to resume from an earlier one.") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{checkpoint} has format {version}. Upgrade apdepth to open it.")
    return state


def restore_optimizer(checkpoint: Path, optimizer: torch.optim.Optimizer) -> None:
    parameters = _named_parameters(optimizer)
    positions = {name: position for position, name in enumerate(parameters)}
    restored = optimizer.state_dict()
    for key, tensor in read_tensors(checkpoint / OPTIMIZER_FILE).items():
        name, kind = key.rsplit("/", 1)
        if name not in parameters:
            raise InputError(f"{checkpoint} trained {name}, which this run does not.")
        # A fused optimizer takes its moments to be laid out in memory as their parameter is.
        is_moment = tensor.shape == parameters[name].shape
        tensor = torch.empty_like(parameters[name]).copy_(tensor) if is_moment else tensor.clone()
        restored["state"].setdefault(positions[name], {})[kind] = tensor
    optimizer.load_state_dict(restored)


def prune_checkpoints(output_dir: Path, limit: int | None) -> None:
    """Keep the newest `limit` checkpoints, and remove what a killed run left half written."""
    for checkpoint in list(list_checkpoints(output_dir).values())[:-limit] if limit else []:
        checkpoint.rename(checkpoint.with_name(f".partial-{checkpoint.name}"))
    for leftover in [*output_dir.glob(".partial-*"), *output_dir.glob("best/.partial-*")]:
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink()


def _named_parameters(optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    groups = optimizer.param_groups
    return {name: value for group in groups for name, value in zip(group["param_names"], group["params"], strict=True)}
