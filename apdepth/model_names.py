"""The models that have a name. This module imports no torch, so that listing them is quick."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

WEIGHTS = Path(__file__).parent / "weights"
HEADS_OF = {"mini": "mini", "large": "mini", "open": "open"}
"""For each model that has heads for the camera and the normals, the model whose backbone they read."""
HEAD_OUTPUTS = {"camera": ("focal_length", "widths"), "normals": ("focal_length", "widths", "normals")}
_RESEARCH = "non-commercial research"
_FREE = "Apache-2.0, with the credits on its card"


@dataclass(frozen=True)
class NamedModel:
    summary: str
    download: str
    license: str
    has_been_run: bool
    """Whether this project has run the real weights, and not only stand-ins with their layout."""
    location: str | Path
    """A bundled folder or a Hub id."""
    settings: Path | None = None
    """The folder whose `model_index.json` replaces that of `location`."""
    prior: str | Path | None = None
    """Replaces the prior of `location`."""
    prior_file: str | None = None
    """The name of a prior that has no download, which the user supplies."""

    def find_prior(self) -> str | Path | None:
        from huggingface_hub.constants import HF_HOME

        return Path(HF_HOME, "apdepth", self.prior_file) if self.prior_file else self.prior


def heads_file(owner: str) -> Path:
    return WEIGHTS / "heads" / f"{owner}.safetensors"


def _large_with(prior: str | Path, summary: str, download: str, license: str, has_been_run: bool) -> NamedModel:
    """The U-Net and VAE of mini, with the settings of large and this prior."""
    return NamedModel(summary, download, license, has_been_run, WEIGHTS / "mini", WEIGHTS / "large", prior)


def _depth_anything(size: str, download: str, license: str) -> NamedModel:
    prior, summary = f"depth-anything/Depth-Anything-V2-{size}-hf", f"Depth Anything V2 {size} as the prior"
    return _large_with(prior, summary, download, f"prior: {license}; the rest: {_RESEARCH}", has_been_run=False)


MODELS = {
    "mini": NamedModel("The default, quick on a CPU", "88 MB", _RESEARCH, True, WEIGHTS / "mini"),
    "large": _large_with(WEIGHTS / "large" / "prior", "More accurate, on DINOv2 Large", "1.2 GB", _RESEARCH, True),
    "open": NamedModel("For commercial use too, on DINOv2 Large", "1.2 GB", _FREE, True, WEIGHTS / "open"),
    "da2-small": _depth_anything("Small", "190 MB", "Apache-2.0"),
    "da2-base": _depth_anything("Base", "480 MB", "CC BY-NC 4.0"),
    "da2-large": _depth_anything("Large", "1.4 GB", "CC BY-NC 4.0"),
    "paper": NamedModel(
        "The authors' ApDepth",
        "5.2 GB",
        "prior: CC BY-NC 4.0; the rest: Apache-2.0 and Open RAIL++-M",
        has_been_run=False,
        location="developy/ApDepth",
        prior_file="depth_anything_v2_vitg.pth",
    ),
    "mini-0.2": NamedModel("The mini of apdepth 0.2", "88 MB", _RESEARCH, True, WEIGHTS / "mini-0.2"),
}
STEREO_MODELS = {
    "mini": NamedModel("The default", "none", _RESEARCH, True, WEIGHTS / "stereo"),
    "mini-0.2": NamedModel("The stereo model of apdepth 0.2", "none", _RESEARCH, True, WEIGHTS / "stereo-0.2"),
}


def find_named(model: str | PathLike[str] | None, models: Mapping[str, NamedModel] = MODELS) -> NamedModel | None:
    """The model of that name, or `None` for a path or a Hub id. `None` and `"mini"` always mean the default.

    Any other name means a folder, if a folder of that name holds a model.
    """
    if model is None or model == "mini":
        return models["mini"]
    if not isinstance(model, str):
        return None
    path = Path(model).expanduser()
    if model in models:
        holds_a_model = (path / "config.json").is_file() or (path / "unet").is_dir()
        return None if holds_a_model else models[model]
    if len(path.parts) < 2 and not path.exists():
        raise FileNotFoundError(
            f"{model} is neither a folder, a Hub id of the form owner/name, nor one of the names {', '.join(models)}. "
            "`apdepth models` describes them."
        )
    return None
