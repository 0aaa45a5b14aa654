"""Command-line flags, made from the documented fields of a config."""

import argparse
from collections.abc import Sequence
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel

from apdepth.training.config import RENAMED_KEYS, read_config

Config = TypeVar("Config", bound=BaseModel)


class _Once(argparse.Action):
    """argparse would keep only the last of a repeated flag."""

    def __call__(self, parser: argparse.ArgumentParser, flags: argparse.Namespace, value: Any, *_: Any) -> None:  # type: ignore[override]
        earlier = getattr(flags, self.dest, value)
        if earlier != value:
            if self.dest != "only_sources":
                raise argparse.ArgumentError(self, "it is given twice, with different values. Keep one")
            value = [*earlier, *value]
        setattr(flags, self.dest, value)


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
    parser.register("action", None, _Once)
    parser.add_argument("--config", metavar="NAME_OR_FILE", help=f"(default: {default_config})")
    fields = {name: field for name, field in schema.model_fields.items() if field.description}
    for name, field in fields.items():
        parser.add_argument(f"--{name}", help=field.description, **_flag_form(field.annotation))
    for old_name in (old for old, new in RENAMED_KEYS.items() if new in fields):
        parser.add_argument(f"--{old_name}", help=argparse.SUPPRESS)
    flags = vars(parser.parse_args(arguments))
    config = flags.pop("config", default_config)
    return read_config(config, schema, {name: _clear(value) for name, value in flags.items()})


def _flag_form(annotation: Any) -> dict[str, Any]:
    if annotation in (bool, bool | None):
        return {"nargs": "?", "const": True, "metavar": "true|false"}
    if any(get_origin(option) in (list, tuple) for option in (annotation, *get_args(annotation))):
        return {"nargs": "+", "metavar": "VALUE"}
    return {"metavar": "VALUE"}


def _clear(value: Any) -> Any:
    return None if value in ("none", "None", ["none"], ["None"]) else value
