"""From the `model` argument of `evaluate` to predictors."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from apdepth.errors import InputError
from apdepth.evaluation.predictors import Predictor
from apdepth.evaluation.predictors.saved import saved_predictor
from apdepth.evaluation.predictors.sgbm import sgbm_predictor

_NETWORK = ("device", "dtype", "revision", "token", "cache_dir", "local_files_only")
_PIPELINE = (*_NETWORK, "prior", "base", "int8")
# For each kind of model: the options for loading it, and those for running it.
_OPTIONS = {
    "apdepth": ((*_PIPELINE, "tiny_decoder"), ("processing_resolution", "crop_and_stretch")),
    "prior": (_PIPELINE, ("processing_resolution",)),
    "transformers": ((*_NETWORK, "trust_remote_code"), ()),
    "marigold": (_NETWORK, ("processing_resolution", "denoise_steps", "ensemble_size")),
    "stereo": ((*_NETWORK, "trust_remote_code"), ("max_disparity",)),
    "sgbm": ((), ("max_disparity",)),
    "predictions": ((), ()),
    "function": ((), ()),
}
MODEL_OPTIONS = sorted({name for groups in _OPTIONS.values() for group in groups for name in group})
PREFIXES = ("prior", "transformers", "marigold", "predictions")
_STEREO_KINDS = ("stereo", "sgbm")
_KINDS_BY_CLASS = {
    "ApDepthPipeline": "apdepth",
    "StereoModel": "stereo",
    "MarigoldDepthPipeline": "marigold",
    "DepthEstimationPipeline": "transformers",
}


@dataclass(frozen=True)
class Choice:
    name: str
    kind: str
    model: Any
    loading: dict[str, Any]
    running: dict[str, Any]


def short_name(location: str | PathLike[str], parts: int = 1) -> str:
    """A Hub id as it is, and only the end of a local path, since reports get shared."""
    path = Path(location).expanduser()
    return "/".join(path.absolute().resolve().parts[1:][-parts:]) if path.exists() else str(location)


def _kind(model: Any, stereo: bool) -> tuple[str, Any]:
    if isinstance(model, str):
        prefix, colon, rest = model.partition(":")
        if model == "sgbm" or (colon and prefix in PREFIXES):
            return prefix, rest or model
    if isinstance(model, str | PathLike):
        return "stereo" if stereo else "apdepth", model
    if not callable(model):
        raise InputError("name what to score: mini, a folder, a Hub id, a baseline, or saved predictions")
    classes = [each.__name__ for each in type(model).__mro__]
    return next((_KINDS_BY_CLASS[name] for name in classes if name in _KINDS_BY_CLASS), "function"), model


def _names(models: Sequence[tuple[str, Any]], prior: Any) -> list[str]:
    """`a/best` and `b/best` keep as much of their paths as tells them apart."""

    def name(kind: str, model: Any, parts: int) -> str:
        if not isinstance(model, str | PathLike):
            return getattr(model, "__name__", type(model).__name__)
        forms = {"prior": "the prior of {}", "predictions": "predictions in {}", "sgbm": "OpenCV SGBM"}
        has_prior = isinstance(prior, str | PathLike) and kind in ("apdepth", "prior")
        return forms.get(kind, "{}").format(short_name(model, parts)) + (
            f" with {short_name(prior)}" if has_prior else ""
        )

    for parts in (1, 2, 3):
        if len(set(names := [name(*model, parts) for model in models])) == len(models):
            return names
    return [f"{name(*model, 1)} ({number})" for number, model in enumerate(models, start=1)]


def choose_models(models: Any, stereo: bool, options: Mapping[str, Any]) -> list[Choice]:
    """Give each model the options that it takes. One that none takes is refused, since it would be ignored."""
    listed = (
        models.values() if isinstance(models, Mapping) else models if isinstance(models, list | tuple) else [models]
    )
    kinds = [_kind(model, stereo) for model in listed or [None]]
    names = list(models) if isinstance(models, Mapping) else _names(kinds, options.get("prior"))
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    choices = []
    for name, (kind, model) in zip(names, kinds, strict=True):
        if kind not in ("predictions", "function") and (kind in _STEREO_KINDS) != stereo:
            raise InputError(f"{kind} cannot be used with {'stereo' if stereo else 'monocular'} data")
        loading, running = ({option: given[option] for option in group if option in given} for group in _OPTIONS[kind])
        choices.append(Choice(name, kind, model, loading if isinstance(model, str | PathLike) else {}, running))
    if unused := sorted(given.keys() - {option for choice in choices for option in choice.loading | choice.running}):
        raise InputError(f"{', '.join(unused)} cannot be used with {' or '.join(names)}")
    return choices


def _load(choice: Choice, datasets: Sequence[Any]) -> Predictor:
    if choice.kind == "predictions":
        return saved_predictor(Path(choice.model), datasets)
    if choice.kind == "sgbm":
        return sgbm_predictor(**choice.running)
    if choice.kind == "function":

        def predict(row: dict[str, Any], resolution: int | None) -> Any:
            return choice.model(row["left"], row["right"]) if "left" in row else choice.model(row["image"])

        return Predictor({}, predict, stamp=lambda row: uuid.uuid4().bytes)  # Nothing tells when a function changes.

    from apdepth.evaluation.predictors.networks import network_predictor  # It imports torch.

    running = {name: value for name, value in choice.running.items() if name != "processing_resolution"}
    return network_predictor(choice.kind, choice.model, choice.loading, running)


def load_predictors(choices: Sequence[Choice], datasets: Sequence[Any]) -> list[Predictor]:
    loaded = [(choice.name, _load(choice, datasets)) for choice in choices]
    return [replace(predictor, identity={"name": name, **predictor.identity}) for name, predictor in loaded]
