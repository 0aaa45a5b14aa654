"""Makes a saved pipeline folder stand on its own: its code in one file, and no trace of where it was made."""

import importlib
import json
import re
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
        return f"\n{expand(Path(str(importlib.import_module(module).__file__)))}\n"

    return expand(path)


def write_transformers_configs(folder: Path, pipeline_class: str) -> None:
    """Point the Auto classes at `pipeline.py`. The stock image processor only scales pixels to [-1, 1]."""
    classes = {"AutoConfig": "ApDepthConfig", "AutoModelForDepthEstimation": "ApDepthForDepthEstimation"}
    auto_map = {auto: f"pipeline.{name}" for auto, name in classes.items()}
    model = {"model_type": "apdepth", "auto_map": auto_map, "pipeline_class": pipeline_class}
    processor = {"image_processor_type": "DPTImageProcessor", "do_resize": False, "do_convert_rgb": True}
    _write_json(folder / "config.json", model)
    _write_json(folder / "preprocessor_config.json", processor | {"image_mean": [0.5] * 3, "image_std": [0.5] * 3})


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def forget_origin(folder: Path) -> None:
    """Drop what each component adds to its config when it is loaded, local paths above all."""
    for path in folder.glob("*/config.json"):
        config = json.loads(path.read_bytes(), object_hook=_without_origin)
        if config.get("_class_name") == "AutoencoderTiny":  # It derives this, and warns if it is given.
            config.pop("block_out_channels", None)
        _write_json(path, config)


def _without_origin(entries: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in entries.items() if key != "_name_or_path"}
