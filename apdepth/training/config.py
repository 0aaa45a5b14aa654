"""YAML files as validated objects."""

import re
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML, SafeConstructor, YAMLError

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
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")
_MESSAGES = dict.fromkeys(["extra_forbidden", "unexpected_keyword_argument"], "unknown key")


def migrate_keys(settings: Any) -> Any:
    """The same settings under today's keys, at any depth. Keys may be in any case, and have hyphens."""
    if not isinstance(settings, Mapping):
        return settings
    migrated = {}
    for typed, value in settings.items():
        key = str(typed).strip().lower().replace("-", "_")
        if key == "lr_schedule" and str(value).lower() == "linear":  # It held the rate first, unlike diffusers' linear.
            value = "warmup_stable_decay"
        if (name := RENAMED_KEYS.get(key, key)) in migrated:
            raise InputError(f"{name} is given twice, in two spellings.")
        migrated[name] = value if name == "architecture" else migrate_keys(value)  # Its keys are the model's.
    return migrated


class Settings(BaseModel):
    """A section of a config. A field with a docstring is also a flag."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, settings: Any) -> Any:
        if not isinstance(settings := migrate_keys(settings), Mapping):
            return settings
        fields = cls.model_fields
        return {key: _as_meant(key, value, fields[key]) if key in fields else value for key, value in settings.items()}


def _as_meant(key: str, value: Any, field: FieldInfo) -> Any:
    """`none` clears a key, a keyword may be in any case, and one item stands for a list of one."""
    kinds = kinds_of(field.annotation)
    if value in (None, "none", "None", ["none"], ["None"]):
        return () if field.default == () else None
    if isinstance(value, bool) and bool not in kinds:  # pydantic would take it for 1 or 0.
        return "no" if key == "mixed_precision" and not value else str(value)
    if int in kinds and _MAYBE_THOUSANDS.fullmatch(str(value)):
        raise InputError(f"{key} is {value}, which may mean thousands. Write it without the point.")
    if Path in kinds and isinstance(value, int):
        return str(value)
    if isinstance(value, str) and Literal in kinds:
        return value.strip().lower()
    if (list in kinds or field.default == ()) and not isinstance(value, list | tuple):
        return [value]
    return value


def kinds_of(annotation: Any) -> set[Any]:
    """The types that a field may have, such as `{tuple, NoneType}`."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return set().union(*map(kinds_of, parts))
    return kinds_of(parts[0]) if origin is Annotated else {origin or annotation}


class _Constructor(SafeConstructor):
    def construct_yaml_float(self, node: Any) -> Any:
        """`21.000` stays text, so that a count can refuse it."""
        return node.value if _MAYBE_THOUSANDS.fullmatch(node.value) else super().construct_yaml_float(node)


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_yaml_float)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)  # A folder's name.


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
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        with path.open("rb") as file:
            settings = migrate_keys(yaml.load(file))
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
