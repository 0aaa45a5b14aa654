"""The schedule and checkpoints of the short runs that make mini's prior and VAE."""

from collections.abc import Iterator
from pathlib import Path

import torch
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt
from safetensors.torch import save_file
from tqdm.auto import tqdm

from apdepth.io.atomic import require_vacant
from apdepth.io.repository import read_tensors
from apdepth.training import checkpoints
from apdepth.training.muon import ConvMuon

_SAVE_EVERY = 200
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
    """The rate holds for a third of the run, then falls linearly to 0."""

    def __init__(self, model: torch.nn.Module, config: RunConfig, output_dir: Path) -> None:
        self.model, self.config, self.output_dir = model, config, output_dir
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        learnt = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
        self.muon = ConvMuon(learnt, weight_decay=config.weight_decay)
        self.completed, self.running_loss = 0, 0.0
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
                progress.set_postfix(loss=f"{self.running_loss:.4f}", refresh=False)

    def update(self, loss: torch.Tensor) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, error_if_nonfinite=True)
        factor = min((self.completed + 1) / _WARMUP_STEPS, 1, 1.5 * (1 - self.completed / self.config.steps))
        self.muon.param_groups[0]["lr"] = self.config.learning_rate * factor
        self.muon.step()
        self.model.zero_grad()
        self.running_loss += (loss.item() - self.running_loss) * (0.02 if self.running_loss else 1)
        self.completed += 1
        if self.completed % _SAVE_EVERY == 0 or self.completed == self.config.steps:
            self._save()

    def _save(self) -> None:
        weights = {name: tensor.contiguous() for name, tensor in self.model.state_dict().items()}
        state = {"step": self.completed, "config": self.config.model_dump(mode="json")}
        checkpoints.save_checkpoint(
            self.output_dir, state, lambda folder: save_file(weights, folder / _WEIGHTS_FILE), self.muon
        )
        checkpoints.prune_checkpoints(self.output_dir, limit=1)

    def _restore(self, checkpoint: Path) -> None:
        state = checkpoints.read_state(checkpoint)
        if state["config"] != self.config.model_dump(mode="json"):
            raise ValueError(f"{checkpoint} belongs to a run with another config. Choose another output folder.")
        self.completed = state["step"]
        self.model.load_state_dict(read_tensors(checkpoint / _WEIGHTS_FILE))
        checkpoints.restore_optimizer(checkpoint, self.muon)
