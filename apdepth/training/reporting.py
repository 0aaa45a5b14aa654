"""Where a run's messages, figures and pictures go: the terminal, `logs/`, TensorBoard and W&B."""

import json
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
from accelerate import Accelerator
from PIL import Image
from tqdm.auto import tqdm

from apdepth.errors import InputError
from apdepth.io.atomic import atomic_file
from apdepth.training.run_config import RunConfig


def tracker_names(config: RunConfig) -> list[str]:
    """accelerate would pass over a tracker that is not installed, and the run would go unrecorded."""
    names = [name for name in ("tensorboard", "wandb") if config.report_to in (name, "all")]
    for name in names:
        if find_spec(name) is None:
            raise InputError(f"report_to needs {name}. Run `pip install {name}`, or pass --report_to none.")
    return names


class Reporter:
    """Only the main process reports. Creating one creates the output folder."""

    def __init__(self, accelerator: Accelerator, config: RunConfig, run_id: str, step: int) -> None:
        self.accelerator, self.output_dir = accelerator, config.output_dir
        logs = config.output_dir / "logs"
        logs.mkdir(parents=True, exist_ok=True)
        options: dict[str, dict[str, Any]] = {
            "tensorboard": {"purge_step": step + 1},  # Hides what a killed run logged after its last checkpoint.
            "wandb": {"id": run_id, "resume": "allow", "dir": str(logs), "name": config.output_dir.resolve().name},
        }
        # Text is left out, since it holds local paths.
        numbers = {key: value for key, value in config if isinstance(value, int | float)}
        accelerator.init_trackers("apdepth", numbers, options)

    def say(self, message: str) -> None:
        if self.accelerator.is_main_process:
            tqdm.write(message)
            with (self.output_dir / "logs" / "train.log").open("a", encoding="utf-8") as file:
                print(message, file=file)

    def validation(
        self, step: int, scores: Mapping[str, Mapping[str, float]], pictures: Mapping[str, Image.Image]
    ) -> None:
        """Record each set's scores, and the pictures under their names."""
        if not self.accelerator.is_main_process:
            return
        folder = self.output_dir / "validation" / f"step-{step}"
        with atomic_file(folder / "scores.json") as scratch:
            scratch.write_text(json.dumps(scores, indent=2) + "\n")
        for name, values in scores.items():
            self.say(f"Step {step}, {name}: " + ", ".join(f"{key} {value:.4g}" for key, value in values.items()))
            self.accelerator.log({f"val/{name}/{key}": value for key, value in values.items()}, step)
        for name, picture in pictures.items():
            picture.save(folder / f"{name}.png")
            for tracker in self.accelerator.trackers:
                layout = {"dataformats": "NHWC"} if tracker.name == "tensorboard" else {}
                tracker.log_images({f"pictures/{name}": np.array(picture)[None]}, step, **layout)
