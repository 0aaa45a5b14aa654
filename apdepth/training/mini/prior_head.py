"""The prior's head as it is trained, on cached tokens, and its loss."""

from collections import defaultdict
from typing import Any

import torch
from torch.nn.functional import dropout, pad

from apdepth.mono.image_processor import resize
from apdepth.training.mini.views import View

_LOG_OFFSET = 0.08
"""Keeps the logarithm finite at the sky, in units of an image's mean disparity."""
DRAFT_PATCHES = 300
_DRAFT_ROWS, _DRAFT_PIXELS_PER_PATCH, _DRAFT_DROPOUT = 15, 8, 0.1


class HeadOnTokens(torch.nn.Module):
    """The neck and head of a prior, reading standardised tokens. `finish` folds that into the first layer.

    `sample` is layers x tokens x width.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, prior: Any, sample: torch.Tensor) -> None:
        super().__init__()
        self.neck, self.head = prior.neck, prior.head
        self.head.activation2 = torch.nn.Identity()  # The last ReLU would stop the gradient wherever it shuts.
        std, mean = torch.std_mean(sample.float(), 1)
        self.register_buffer("mean", mean)
        self.register_buffer("std", std + 0.1 * std.mean(1, keepdim=True))

    def forward(self, views: list[View], draft: bool) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Predicted and true disparities. A draft is a random window at a coarser scale, for a third of the cost."""
        batches = defaultdict(list)
        for view in views:
            tokens, target = self._window(view) if draft else (view.tokens(), view.disparity)
            batches[tokens.shape].append((tokens, target.float()))
        pairs = []
        for batch in batches.values():
            tokens, targets = (torch.stack(column).to(self.mean.device) for column in zip(*batch, strict=True))
            predictions = self.predict(tokens, draft)
            targets = resize(targets, (predictions.shape[1], predictions.shape[2]), "nearest")[:, 0]
            pairs += list(zip(predictions, targets, strict=True))
        return pairs

    def _window(self, view: View) -> tuple[torch.Tensor, torch.Tensor]:
        tokens, patch = view.tokens(), self.head.patch_size
        rows = min(tokens.shape[1], _DRAFT_ROWS)
        columns = min(tokens.shape[2], DRAFT_PATCHES // rows)
        top, left = (int(torch.randint(spare + 1, ())) for spare in (tokens.shape[1] - rows, tokens.shape[2] - columns))
        target = view.disparity[:, top * patch : (top + rows) * patch, left * patch : (left + columns) * patch]
        return tokens[:, top : top + rows, left : left + columns], target

    def predict(self, tokens: torch.Tensor, draft: bool) -> torch.Tensor:
        """BxHxW disparity, from tokens as batch x layers x rows x columns x width."""
        count, _, rows, columns, _ = tokens.shape
        gain = dropout(1 / self.std.expand(count, -1, -1), _DRAFT_DROPOUT, training=draft)
        tokens = (tokens.flatten(2, 3) - self.mean[:, None]) * gain[:, :, None]
        features = self.neck(pad(tokens, (0, 0, 1, 0)).unbind(1), rows, columns)  # The neck skips a class token.
        zoom = _DRAFT_PIXELS_PER_PATCH / self.head.patch_size + 1e-6 if draft else 1
        return self.head(features, rows * zoom, columns * zoom).float()

    @torch.no_grad()
    def reopen(self) -> None:
        """Undo `finish`, so that a trained head trains on from what it predicts now."""
        for layer, mean, std in zip(self.neck.reassemble_stage.layers, self.mean, self.std, strict=True):
            layer.projection.bias += layer.projection.weight.flatten(1) @ mean
            layer.projection.weight *= std[:, None, None]

    @torch.no_grad()
    def finish(self) -> None:
        self.head.activation2 = torch.nn.ReLU()
        for layer, mean, std in zip(self.neck.reassemble_stage.layers, self.mean, self.std, strict=True):
            layer.projection.weight /= std[:, None, None]
            layer.projection.bias -= layer.projection.weight.flatten(1) @ mean


def _soft_log(disparity: torch.Tensor) -> torch.Tensor:
    return torch.log(disparity.clamp_min(0) + _LOG_OFFSET) + disparity.clamp_max(0) / _LOG_OFFSET


def disparity_loss(prediction: torch.Tensor, target: torch.Tensor, sky_margin: float = 0) -> torch.Tensor:
    """Scale-invariant L1 on log disparity, plus gradient matching at four scales (Li and Snavely, MegaDepth, 2018).

    Both maps are HxW. In `target`, NaN is unknown and 0 is sky, which any prediction of 0 or less satisfies.
    `sky_margin` asks for that much less, in units of the mean disparity, so that a strange sky still stays below 0.
    """
    known, surface = ~target.isnan(), target > 0
    if not surface.any():
        return prediction.sum() * 0
    target = target.nan_to_num() / target[surface].mean()
    scale = (prediction.abs() * surface).sum() / surface.sum() + 1e-3
    margin = ((prediction / scale + sky_margin).clamp(0, sky_margin) * (known & ~surface)).sum() / known.sum()
    prediction = torch.where(surface, prediction, prediction.clamp_min(0)) / scale
    error = (_soft_log(prediction) - _soft_log(target)) * known
    error = error - error[surface].median() * surface
    loss = error.abs().sum() / known.sum() + margin
    for stride in (1, 2, 4, 8):
        coarse, mask = error[::stride, ::stride], known[::stride, ::stride]
        for errors, valid in ((coarse, mask), (coarse.T, mask.T)):
            pairs = valid[1:] & valid[:-1]
            loss = loss + 0.5 * ((errors[1:] - errors[:-1]).abs() * pairs).sum() / pairs.sum().clamp_min(1)
    # Deep scenes would otherwise drown out shallow ones, whose shape matters as much once depth is normalised.
    spread = _soft_log(target[known]).std(correction=0)
    return loss * (0.3 / spread.clamp(0.1, 1)).sqrt() + 0.01 * scale.log() ** 2
