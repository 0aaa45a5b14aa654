"""Muon for convolutional networks, which it trains in far fewer steps than Adam."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_FEWEST_OUTPUTS = 4


class KernelMuon(torch.optim.Optimizer):
    """torch's Muon on the kernels, and Adam on biases and output layers, as one optimiser with one rate."""

    def __init__(self, named_parameters: Iterable[tuple[str, nn.Parameter]], lr: float) -> None:
        super().__init__(named_parameters, {"lr": lr})
        weights = self.param_groups[0]["params"]
        # Muon takes matrices only, so it steps these from zero and the result is added to the kernels.
        self._updates = {
            w: w.new_zeros(len(w), w[0].numel()) for w in weights if w.ndim > 1 and len(w) >= _FEWEST_OUTPUTS
        }
        self._parts = [
            torch.optim.Muon(list(self._updates.values()), weight_decay=0, adjust_lr_fn="match_rms_adamw"),
            torch.optim.Adam([weight for weight in weights if weight not in self._updates], betas=(0.9, 0.99)),
        ]

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for weight in self.param_groups[0]["params"]:
            update: Tensor | None = self._updates.get(weight)
            if update is None:
                self._parts[1].state[weight] = self.state[weight]
            else:
                self._parts[0].state[update] = self.state[weight]
                update.zero_().grad = None if weight.grad is None else weight.grad.flatten(1)
        for part in self._parts:
            part.param_groups[0]["lr"] = self.param_groups[0]["lr"]
            part.step()
        for weight, update in self._updates.items():
            weight += update.view(weight.shape)
