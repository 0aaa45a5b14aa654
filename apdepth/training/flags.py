"""Command-line flags, made from the documented fields of a config."""

import argparse
from collections.abc import Sequence
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel

from apdepth.training.config import RENAMED_KEYS, read_config

Config = TypeVar("Config", bound=BaseModel)


def parse_flags(
    schema: type[Config], default_config: str, description: str | None, arguments: Sequence[str] | None = None
) -> Config:
    """Read `--config`, and let each flag replace the key of the same name."""
    parser = argparse.ArgumentParser(
        description=description,
        epilog="A flag replaces the config's key of the same name, and the value `none` clears it.",
        usage="%(prog)s [--config NAME_OR_FILE] [--KEY VALUE ...]",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--config", default=default_config, metavar="NAME_OR_FILE", help="(default: %(default)s)")
    fields = {name: field for name, field in schema.model_fields.items() if field.description}
    for name, field in fields.items():
        parser.add_argument(f"--{name}", help=field.description, **_flag_form(field.annotation))
    for old_name in (old for old, new in RENAMED_KEYS.items() if new in fields):
        parser.add_argument(f"--{old_name}", help=argparse.SUPPRESS)
    flags = vars(parser.parse_args(arguments))
    return read_config(flags.pop("config"), schema, {name: _clear(value) for name, value in flags.items()})


def _flag_form(annotation: Any) -> dict[str, Any]:
    if annotation in (bool, bool | None):
        return {"nargs": "?", "const": True, "metavar": "true|false"}
    if any(get_origin(option) in (list, tuple) for option in (annotation, *get_args(annotation))):
        return {"nargs": "+", "metavar": "VALUE"}
    return {"metavar": "VALUE"}


def _clear(value: Any) -> Any:
    return None if value in ("none", "None", ["none"], ["None"]) else value
