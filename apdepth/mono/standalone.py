"""Makes a saved pipeline folder stand on its own: its code in one file, and no trace of where it was made."""

import json
import re
import sys
from pathlib import Path

_OWN_IMPORT = re.compile(r"^from (apdepth[\w.]*) import (?:\([^)]*\)|.*)\n", re.MULTILINE)


def single_file_source(path: Path) -> str:
    """A module's source with each import from this package replaced by the imported module's source.

    diffusers keeps the sibling files of all checkpoints in one namespace, where they would shadow each other.
    """
    included: set[str] = set()

    def expand(source: Path) -> str:
        return _OWN_IMPORT.sub(include, source.read_text(encoding="utf-8"))

    def include(statement: re.Match[str]) -> str:
        module = statement[1]
        if module in included:
            return ""
        included.add(module)
        return f"\n{expand(Path(str(sys.modules[module].__file__)))}\n"

    return expand(path)


def forget_origin(folder: Path) -> None:
    """Drop what each component adds to its config when it is loaded, local paths above all."""
    for path in folder.glob("*/config.json"):
        config = json.loads(path.read_bytes(), object_hook=_without_origin)
        if config.get("_class_name") == "AutoencoderTiny":  # It derives this, and warns if it is given.
            config.pop("block_out_channels", None)
        path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def _without_origin(entries: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in entries.items() if key != "_name_or_path"}
