"""The schedule and checkpoints of the short runs that make the bundled models' networks."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt
from safetensors.torch import save_file
from tqdm.auto import tqdm

from apdepth.errors import InputError
from apdepth.hub.repository import read_tensors
from apdepth.io.atomic import require_vacant
from apdepth.training import checkpoints
from apdepth.training.muon import ConvMuon

_SAVE_EVERY, _REPORT_EVERY = 200, 25
_WARMUP_STEPS = 30
_WEIGHTS_FILE = "model.safetensors"


class RunConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: float = 0.0
    seed: int = 0


class ResumableMuon:
    """The rate holds for a third of the run, then falls linearly to 0.

    `rate_of` gives a parameter's own peak rate by its name. Checkpoints leave out frozen parameters.
    """

    def __init__(
        self, model: torch.nn.Module, config: RunConfig, output_dir: Path, rate_of: Callable[[str], float] | None = None
    ) -> None:
        self.model, self.config, self.output_dir = model, config, output_dir
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        groups = defaultdict(list)
        for name, weight in model.named_parameters():
            if weight.requires_grad:
                groups[rate_of(name) if rate_of else config.learning_rate].append((name, weight))
        self.muon = ConvMuon([{"params": named} for named in groups.values()], weight_decay=config.weight_decay)
        self._peak_rates = list(groups)
        self._learned = [weight for named in groups.values() for _, weight in named]
        self._unreported: list[torch.Tensor] = []
        self.completed, self.running_loss = 0, math.nan
        if saved := checkpoints.list_checkpoints(output_dir):
            self._restore(saved[max(saved)])
        else:
            require_vacant(output_dir)

    def steps(self) -> Iterator[int]:
        """The steps that remain. Each seeds torch, so a resumed run draws what an unbroken one would."""
        total = self.config.steps
        with tqdm(range(self.completed, total), initial=self.completed, total=total, mininterval=5) as progress:
            for step in progress:
                torch.manual_seed(self.config.seed * total + step)
                yield step
                if not self._unreported:
                    progress.set_postfix(loss=f"{self.running_loss:.4f}", refresh=False)

    def update(self, loss: torch.Tensor) -> None:
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self._learned, 1.0)
        factor = min((self.completed + 1) / _WARMUP_STEPS, 1, 1.5 * (1 - self.completed / self.config.steps))
        for group, rate in zip(self.muon.param_groups, self._peak_rates, strict=True):
            group["lr"] = rate * factor
        self.muon.step()
        self.muon.zero_grad()
        self._unreported.append(loss.detach().where(norm.isfinite(), math.nan))
        self.completed += 1
        saves = self.completed % _SAVE_EVERY == 0 or self.completed == self.config.steps
        if saves or self.completed % _REPORT_EVERY == 0:
            self._read_losses()
        if saves:
            self._save()

    def _read_losses(self) -> None:
        """This waits for the device, so it is not done at every step."""
        self.running_loss = torch.stack(self._unreported).mean().item()
        self._unreported.clear()
        if not math.isfinite(self.running_loss):
            raise InputError(f"The run diverged by step {self.completed}. Lower its learning_rate.")

    def _frozen(self) -> dict[str, torch.Tensor]:
        return {name: weight for name, weight in self.model.named_parameters() if not weight.requires_grad}

    def _save(self) -> None:
        frozen = self._frozen()
        weights = {name: tensor.contiguous() for name, tensor in self.model.state_dict().items() if name not in frozen}
        state = {"step": self.completed, "config": self.config.model_dump(mode="json")}
        checkpoints.save_checkpoint(
            self.output_dir, state, lambda folder: save_file(weights, folder / _WEIGHTS_FILE), self.muon
        )
        checkpoints.prune_checkpoints(self.output_dir, limit=1)

    def _restore(self, checkpoint: Path) -> None:
        state = checkpoints.read_state(checkpoint)
        if state["config"] != self.config.model_dump(mode="json"):
            raise InputError(f"{checkpoint} belongs to a run with another config. Choose another output folder.")
        self.completed = state["step"]
        self.model.load_state_dict(self._frozen() | read_tensors(checkpoint / _WEIGHTS_FILE))
        checkpoints.restore_optimizer(checkpoint, self.muon)
