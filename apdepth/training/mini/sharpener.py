"""The U-Net of mini and large as it learns to sharpen patches, and its loss."""

import math

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from apdepth.losses import edge_loss, l1_loss
from apdepth.losses.slopes import slope_loss
from apdepth.mono.outlines import log_depth
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.training.mini.patches import Patches

_NOISE_FLOOR = 0.01
"""Whitening amplifies no direction of the latents as if it were weaker than this."""
_LEAST_CONTRAST = 0.12
_FOCAL_LENGTH = 150
"""A quarter of a usual one, since normalized depth makes most scenes deeper than they are."""
_RECONSTRUCTED_SHARE = 1 / 8


class _InBasis(torch.nn.Module):
    """A kernel whose outputs (axis 0) or inputs (axis 1) pass through a fixed symmetric matrix."""

    basis: Tensor

    def __init__(self, basis: Tensor, axis: int) -> None:
        super().__init__()
        self.axis = axis
        self.register_buffer("basis", basis)

    def forward(self, kernel: Tensor) -> Tensor:
        return (kernel.movedim(self.axis, -1) @ self.basis).movedim(-1, self.axis)

    def right_inverse(self, kernel: Tensor) -> Tensor:
        return (kernel.movedim(self.axis, -1) @ self.basis.inverse()).movedim(-1, self.axis).contiguous()


def _moment_power(latents: Tensor, power: float) -> Tensor:
    cells = latents[..., 1:-1, 1:-1].movedim(1, -1).flatten(0, 2)
    strengths, directions = torch.linalg.eigh(cells.T @ cells / len(cells))
    return directions * (strengths + _NOISE_FLOOR**2) ** power @ directions.T


class Sharpener(torch.nn.Module):
    """Trains the decoder and the U-Net, the latter's outer layers in the basis that whitens the latents of `sample`.

    An edge is a hundredth of a latent, and without this it takes thousands of steps to find. `finish` folds the basis
    into the weights.
    """

    def __init__(self, pipeline: ApDepthPipeline, sample: Patches) -> None:
        super().__init__()
        self.pipeline, self.unet, self.vae = pipeline, pipeline.unet, pipeline.vae.requires_grad_(False)
        self.vae.decoder.requires_grad_(True)
        with torch.no_grad():
            photo, flawed, sound = (pipeline.encode(maps) for maps in sample[:3])
        whitening = torch.block_diag(_moment_power(flawed, -0.5), _moment_power(photo, -0.5))
        first, last = self.unet.conv_in, self.unet.conv_out
        is_untrained = not last.weight.any()
        parametrize.register_parametrization(first, "weight", _InBasis(whitening, 1))
        parametrize.register_parametrization(last, "weight", _InBasis(_moment_power(sound - flawed, 0.5), 0))
        if is_untrained:
            torch.nn.init.kaiming_normal_(first.parametrizations.weight.original, nonlinearity="linear")

    def forward(self, patches: Patches) -> tuple[Tensor, Tensor]:
        """The refined depth, and the error with which the VAE still reproduces some of the sound maps."""
        pipeline, count = self.pipeline, len(patches.photo)
        kept = patches.sound[: math.ceil(_RECONSTRUCTED_SHARE * count)]
        maps = torch.cat([patches.flawed.expand(-1, 3, -1, -1), patches.photo, kept.expand(-1, 3, -1, -1)])
        flawed, photo, sound = pipeline.encode(maps.contiguous(memory_format=torch.channels_last)).split(count)
        decoded = pipeline.decode(torch.cat([pipeline.predict_latent(flawed, photo), sound])).contiguous()
        return pipeline.keep_surfaces(decoded[:count], patches.flawed), (decoded[count:] - kept).abs().mean()

    def finish(self) -> None:
        for layer in (self.unet.conv_in, self.unet.conv_out):
            parametrize.remove_parametrizations(layer, "weight")
        self.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def sharpening_loss(prediction: Tensor, patches: Patches, edge_weight: float, slope_weight: float) -> Tensor:
    """In units of each patch's contrast, since a faint edge among near objects matters as much as the skyline.

    An error weighs more on a near surface, as in AbsRel, so a doubtful pixel goes to the foreground.
    """
    contrast = patches.flawed.amax((2, 3), keepdim=True) - patches.flawed.amin((2, 3), keepdim=True) + _LEAST_CONTRAST
    found, sound, level = prediction / contrast, patches.sound / contrast, log_depth(patches.sound)
    nearness = (-level).exp()
    nearness = nearness / nearness.mean((2, 3), keepdim=True)
    return (
        l1_loss(found * nearness, sound * nearness, patches.known)
        + edge_weight * edge_loss(found, sound, patches.known)
        + slope_weight * slope_loss(log_depth(prediction), level, patches.exact, _FOCAL_LENGTH)
    )
