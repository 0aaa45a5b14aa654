"""Command-line flags, made from the documented fields of a config."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel

from apdepth.training.config import read_config

Config = TypeVar("Config", bound=BaseModel)


def parse_flags(
    schema: type[Config], default_config: Path, description: str | None, arguments: Sequence[str] | None = None
) -> Config:
    """Read `--config`, and let each flag replace the key of the same name."""
    parser = argparse.ArgumentParser(
        description=description,
        epilog="A flag replaces the config's key of the same name, and the value `none` clears it.",
        usage="%(prog)s [--config FILE] [--KEY VALUE ...]",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config", type=Path, default=default_config, metavar="FILE", help=f"(default: {default_config.name})"
    )
    for name, field in schema.model_fields.items():
        if field.description:
            parser.add_argument(f"--{name}", help=field.description, **_flag_form(field.annotation))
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
