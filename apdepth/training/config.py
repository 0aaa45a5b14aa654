"""YAML files as validated objects."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from apdepth.errors import InputError
from apdepth.io.atomic import atomic_file

Config = TypeVar("Config")
CONFIGS = Path(__file__).parent / "scripts" / "configs"
"""A link to `training/configs/`, by which the wheel carries it."""
RENAMED_KEYS = {
    "normalisation": "normalization",
    "normalisation_quantile": "normalization_quantile",
    "colour": "color",
    "colour_probability": "color_probability",
    "lr_schedule": "lr_scheduler",
    "calib": "calibration",
}
"""As the configs, runs and checkpoints of 0.2 have them, and the last as the other commands do."""
_MESSAGES = dict.fromkeys(["extra_forbidden", "unexpected_keyword_argument"], "unknown key")


def migrate_keys(settings: Any) -> Any:
    """The same settings under today's keys, at any depth."""
    if not isinstance(settings, Mapping):
        return settings
    migrated = {}
    for key, value in settings.items():
        if key == "lr_schedule" and str(value).lower() == "linear":  # It held the rate first, unlike diffusers' linear.
            value = "warmup_stable_decay"
        if (name := RENAMED_KEYS.get(key, key)) in migrated:
            raise InputError(f"{name} is given twice, in two spellings.")
        migrated[name] = migrate_keys(value)
    return migrated


class Settings(BaseModel):
    """A section of a config. A field with a docstring is also a flag."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, settings: Any) -> Any:
        return migrate_keys(settings)


def find_config(name: str | Path, folder: Path = Path()) -> Path:
    """The file of that name in `folder`, or else the shipped config, such as `lora` or `stereo/adapt`."""
    for path in (folder / Path(name).expanduser(), CONFIGS / name, CONFIGS / f"{name}.yaml"):
        if path.is_file():
            return path
    raise FileNotFoundError(f"{folder / name} is no file, and no config that `apdepth train --help` lists.")


def read_config(name: str | Path, schema: type[Config], overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a file or a shipped config into a pydantic model or a dataclass. Unknown and repeated keys are refused.

    The key `extends` names another config, whose settings this one changes. Mappings are merged key by key, and
    anything else is replaced. `overrides` has the last word.
    """
    settings = _merge(_read_settings(find_config(name), ()), migrate_keys(overrides or {}))
    return validate_config(settings, schema, f"{name}, with the flags," if overrides else name)


def validate_config(settings: Mapping[str, Any], schema: type[Config], origin: str | Path) -> Config:
    try:
        return TypeAdapter(schema).validate_python(settings, extra="forbid")
    except ValidationError as error:
        problems = "\n".join(f"  {_describe(problem)}" for problem in error.errors())
        raise InputError(f"{origin} is not valid:\n{problems}") from None


def write_config(path: Path, config: BaseModel) -> None:
    """Write every setting, so that the file alone repeats the run."""
    with atomic_file(path) as scratch:
        YAML().dump(config.model_dump(mode="json"), scratch)


def _read_settings(path: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself.")
    try:
        with path.open("rb") as file:
            settings = migrate_keys(YAML(typ="safe", pure=True).load(file))
    except YAMLError as error:
        cause = str(error).partition("To suppress this check")[0].rstrip()
        raise InputError(f"{path} is not valid YAML: {cause}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    if (parent := settings.pop("extends", None)) is None:
        return settings
    return _merge(_read_settings(find_config(str(parent), path.parent), (*extending, path.resolve())), settings)


def _merge(base: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_mappings = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_mappings else value
    return merged


def _describe(problem: Mapping[str, Any]) -> str:
    message = _MESSAGES.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    if problem["type"] not in (*_MESSAGES, "missing", "value_error"):
        message += f", not {problem['input']!r}"
    return f"{'.'.join(map(str, problem['loc']))}: {message}" if problem["loc"] else message
