"""Muon (Jordan et al., 2024) for convolutional networks, which it trains in far fewer steps than Adam."""

from typing import Any

import torch
from torch import Tensor

_FEWEST_OUTPUTS = 4


class ConvMuon(torch.optim.Optimizer):
    """torch's Muon on every kernel, seen as a matrix, and AdamW on the rest, as one optimiser with one state."""

    def __init__(self, params: Any, lr: float = 1e-3, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, others = {}, {}
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if weight.ndim > 1 and len(weight) >= _FEWEST_OUTPUTS:
                    matrices[weight] = _as_matrix(weight).clone()
                    matrices[weight].grad = _as_matrix(weight.grad)
                else:
                    others[weight] = weight
            rate, decay = group["lr"], group["weight_decay"]
            self._delegate(torch.optim.Muon, matrices, lr=rate, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
            self._delegate(torch.optim.AdamW, others, lr=rate, weight_decay=0, betas=(0.9, 0.99))
            for weight, matrix in matrices.items():
                weight.movedim(1, -1).copy_(matrix.view(weight.movedim(1, -1).shape))

    def _delegate(self, kind: Any, stand_ins: dict[Tensor, Tensor], **settings: Any) -> None:
        if stand_ins:
            optimiser = kind(list(stand_ins.values()), **settings)
            optimiser.state.update({stand_in: self.state[weight] for weight, stand_in in stand_ins.items()})
            optimiser.step()


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.detach().movedim(1, -1).flatten(1)
