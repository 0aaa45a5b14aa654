"""The loss of one micro-batch. Every recipe is a choice of weights for these terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

import torch
from torch import Tensor
from torch.nn.functional import pad

from apdepth import losses
from apdepth.losses.sdwt_settings import SdwtSettings
from apdepth.training.mono.batches import Batch


def objective(
    predictions: Sequence[Mapping[str, Tensor]],
    batches: Sequence[Batch],
    weights: Mapping[str, float],
    sdwt: SdwtSettings,
) -> dict[str, Tensor]:
    """`loss`, the weighted sum; each term that has a weight; and how much far supervision there was."""
    latent = _pool([prediction["latent"] for prediction in predictions])
    depth = _pool(
        [prediction.get("depth", batch.target) for prediction, batch in zip(predictions, batches, strict=True)]
    )
    target_latent, target, valid, far = (
        _pool([getattr(batch, name) for batch in batches]) for name in ("target_latent", "target", "valid", "far")
    )
    valid_cells, far_cells = losses.latent_masks(valid, far, cell=target.shape[-1] // latent.shape[-1])

    def alignment() -> Tensor:
        sums = [
            len(batch.teacher) * losses.feature_alignment_loss(prediction["features"], batch.teacher)
            for prediction, batch in zip(predictions, batches, strict=True)
            if batch.teacher is not None
        ]
        return torch.stack(sums).sum() / len(latent)

    terms: dict[str, Callable[[], Tensor]] = {
        "latent_mse": lambda: losses.mse_loss(latent, target_latent, valid_cells),
        "pixel_l1": lambda: losses.l1_loss(depth, target, valid),
        "gradient_loss": lambda: losses.gradient_loss(depth, target, valid),
        "sdwt_loss": lambda: losses.sdwt_loss(depth, target, valid, **asdict(sdwt)),
        "latent_freq_loss": lambda: losses.latent_fft_loss(latent, target_latent, valid_cells),
        "far_loss": lambda: losses.far_depth_loss(latent, target_latent, far_cells, depth, target, far),
        "alignment_loss": alignment,
        "detail_loss": lambda: losses.detail_loss(depth, target, valid | far),
        "edge_loss": lambda: losses.edge_loss(depth, target, valid | far),
        "drift_loss": lambda: losses.drift_loss(latent, _pool([batch.prior_latent for batch in batches])),
    }
    values = {name: terms[name]() for name in weights}
    values["loss"] = torch.stack([weight * values[name] for name, weight in weights.items()]).sum()
    return values | {"far_pixel_ratio": far.float().mean(), "far_latent_ratio": far_cells.float().mean()}


def _pool(maps: Sequence[Tensor]) -> Tensor:
    """Join batches of different sizes. The masks are false on the padding, so it takes no part in a loss."""
    height, width = (max(one.shape[axis] for one in maps) for axis in (-2, -1))
    return torch.cat([pad(one, (0, width - one.shape[-1], 0, height - one.shape[-2])) for one in maps])
