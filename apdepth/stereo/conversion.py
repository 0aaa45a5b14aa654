"""Opens the `torch.save` checkpoints of UnOS's PyTorch port and of BridgeDepthFlow."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from apdepth.errors import InputError
from apdepth.hub.repository import load_whole
from apdepth.stereo import BridgeDepthFlowConfig, BridgeDepthFlowModel, StereoModel, UnOSConfig, UnOSModel

_UNOS_ALIASES = {
    "pwc_disp.feature_pyramid.": "feature_pyramid_disp.",
    "feature_pyramid_flow.": "pwc_flow.feature_pyramid.",
}
_PICKLED_BY_BRIDGEDEPTHFLOW = ("torch.optim.lr_scheduler.MultiStepLR", "torch.optim.adam.Adam")


class _Ignored:
    """Takes the place of a pickled scheduler or optimizer, so that none of their code runs."""

    def __setstate__(self, state: object) -> None:
        pass


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    allowed: list[Any] = [defaultdict, dict, *((_Ignored, name) for name in _PICKLED_BY_BRIDGEDEPTHFLOW)]
    try:
        with torch.serialization.safe_globals(allowed):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError, OSError) as error:
        raise InputError(
            f"{path} is damaged, is not a PyTorch checkpoint, or holds objects that are not safe to load."
        ) from error
    if isinstance(content, dict):
        content = content.get("model_state_dict", content.get("state_dict", content))
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise InputError(f"{path} holds no state dict, at its top or under model_state_dict or state_dict.")
    return {key.removeprefix("module."): value for key, value in content.items()}


def _without_aliases(tensors: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
    kept: dict[str, Tensor] = {}
    for key, tensor in tensors.items():
        name = next((key.replace(old, new) for old, new in _UNOS_ALIASES.items() if key.startswith(old)), key)
        if not torch.equal(kept.setdefault(name, tensor), tensor):
            raise InputError(f"{path} holds two different copies of {name}.")
    return kept


def load_original(path: Path, dtype: torch.dtype = torch.float32) -> StereoModel:
    """Tell the architecture from the tensors' names, and load all of them or none."""
    tensors = _read_state_dict(path)
    parts = {key.partition(".")[0] for key in tensors}
    model_class: type[StereoModel]
    if parts & {"pwc_disp", "pwc_flow"}:
        mode = "flow" if "pwc_disp" not in parts else "depthflow" if "pwc_flow" in parts else "stereo"
        model_class, config, tensors = UnOSModel, UnOSConfig(mode=mode), _without_aliases(tensors, path)
    elif parts & {"get_disp1", "predict_flow2"}:
        model_class = BridgeDepthFlowModel
        config = BridgeDepthFlowConfig(backbone="monodepth" if "get_disp1" in parts else "pwc")
        # PWC stores `deconv2` and never runs it.
        tensors = {f"network.{key}": tensor for key, tensor in tensors.items() if not key.startswith("deconv2.")}
    else:
        raise InputError(f"{path} is a checkpoint of neither UnOS nor BridgeDepthFlow.")
    return load_whole(model_class, str(path), None, config=config, state_dict=tensors, dtype=dtype)
