"""YAML files as validated objects."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from ruamel.yaml import YAML, YAMLError

from apdepth.errors import InputError
from apdepth.io.atomic import atomic_file

Config = TypeVar("Config")
_MESSAGES = dict.fromkeys(["extra_forbidden", "unexpected_keyword_argument"], "unknown key")


def read_config(path: str | Path, schema: type[Config], overrides: Mapping[str, Any] | None = None) -> Config:
    """Read `path` into a pydantic model or a dataclass. Unknown and repeated keys are refused.

    The key `extends` names another file, relative to this one, whose settings this one changes. Mappings are merged
    key by key, and anything else is replaced. `overrides` has the last word.
    """
    settings = _merge(_read_settings(Path(path), ()), overrides or {})
    try:
        return TypeAdapter(schema).validate_python(settings, extra="forbid")
    except ValidationError as error:
        problems = "\n".join(f"  {_describe(problem)}" for problem in error.errors())
        raise InputError(f"{path}{', with the flags,' if overrides else ''} is not valid:\n{problems}") from None


def write_config(path: Path, config: BaseModel) -> None:
    """Write every setting, so that the file alone repeats the run."""
    with atomic_file(path) as scratch:
        YAML().dump(config.model_dump(mode="json"), scratch)


def _read_settings(path: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself.")
    try:
        with path.open("rb") as file:
            settings = YAML(typ="safe", pure=True).load(file)
    except YAMLError as error:
        cause = str(error).partition("To suppress this check")[0].rstrip()
        raise InputError(f"{path} is not valid YAML: {cause}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    if (parent := settings.pop("extends", None)) is None:
        return settings
    return _merge(_read_settings(path.parent / str(parent), (*extending, path.resolve())), settings)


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
