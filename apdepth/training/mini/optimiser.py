"""A resumable optimiser for small convolutional networks, which Muon trains in far fewer steps than Adam."""

import json
from collections.abc import Iterator
from pathlib import Path

import torch
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt
from safetensors import safe_open
from safetensors.torch import save_file
from tqdm.auto import tqdm

from apdepth.io.atomic import atomic_file, require_vacant

_SAVE_EVERY = 200
_WARMUP_STEPS = 30


class RunConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: float = 0.0
    seed: int = 0


class ResumableMuon:
    """Muon on the kernels and AdamW on the rest. The rate holds for a third of the run, then falls linearly to 0."""

    def __init__(self, model: torch.nn.Module, config: RunConfig, output_dir: Path) -> None:
        self.model, self.config, self.state_file = model, config, output_dir / "state.safetensors"
        self.kernels = [weight for weight in model.parameters() if weight.ndim > 1 and len(weight) > 3]
        others = [weight for weight in model.parameters() if all(weight is not kernel for kernel in self.kernels)]
        # Muon takes matrices only. These share their memory with the kernels.
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.matrices = [torch.nn.Parameter(_as_matrix(kernel.data)) for kernel in self.kernels]
        self.optimisers = [
            torch.optim.Muon(self.matrices, weight_decay=config.weight_decay, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0),
        ]
        self.completed, self.running_loss = 0, 0.0
        if self.state_file.exists():
            self._restore()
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
        for matrix, kernel in zip(self.matrices, self.kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        factor = min((self.completed + 1) / _WARMUP_STEPS, 1, 1.5 * (1 - self.completed / self.config.steps))
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.config.learning_rate * factor
            optimiser.step()
        self.model.zero_grad()
        self.running_loss += (loss.item() - self.running_loss) * (0.02 if self.running_loss else 1)
        self.completed += 1
        if self.completed % _SAVE_EVERY == 0 or self.completed == self.config.steps:
            self._save()

    def _save(self) -> None:
        tensors = {f"model/{key}": tensor for key, tensor in self.model.state_dict().items()}
        for which, optimiser in enumerate(self.optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{which}/{index}/{name}": tensor for name, tensor in state.items()}
        record = {"completed": str(self.completed), "config": self.config.model_dump_json()}
        with atomic_file(self.state_file) as scratch:
            save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, scratch, record)

    def _restore(self) -> None:
        with safe_open(self.state_file, "pt") as file:
            record, keys = file.metadata(), file.keys()
            tensors = {tuple(key.split("/")): file.get_tensor(key) for key in keys}
        if json.loads(record["config"]) != self.config.model_dump(mode="json"):
            raise ValueError(f"{self.state_file} belongs to a run with another config. Choose another output folder.")
        self.completed = int(record["completed"])
        self.model.load_state_dict({key[1]: tensor for key, tensor in tensors.items() if key[0] == "model"})
        for which, optimiser in enumerate(self.optimisers):
            saved = optimiser.state_dict()
            for key, tensor in tensors.items():
                if key[0] == str(which):
                    saved["state"].setdefault(int(key[1]), {})[key[2]] = tensor
            optimiser.load_state_dict(saved)


def _as_matrix(kernel: torch.Tensor) -> torch.Tensor:
    return kernel.movedim(1, -1).flatten(1)
