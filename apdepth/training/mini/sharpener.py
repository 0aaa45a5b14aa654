"""mini's U-Net as it learns to sharpen patches, and its loss."""

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from apdepth.losses import edge_loss, l1_loss
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.training.mini.patches import Patches

_NOISE_FLOOR = 0.01
"""Whitening amplifies no direction of the latents as if it were weaker than this."""
_LEAST_CONTRAST = 0.12
_CAMERA_DEPTH = -1.1
"""Where the camera stands in normalised depth, if the farthest point is 21 times as far as the nearest."""


class _InBasis(torch.nn.Module):
    """A kernel whose outputs (axis 0) or inputs (axis 1) pass through a fixed symmetric matrix."""

    basis: Tensor

    def __init__(self, basis: Tensor, axis: int) -> None:
        super().__init__()
        self.axis = axis
        self.register_buffer("basis", basis)

    def forward(self, kernel: Tensor) -> Tensor:
        with torch.autocast(kernel.device.type, enabled=False):
            return (kernel.movedim(self.axis, -1) @ self.basis).movedim(-1, self.axis)

    def right_inverse(self, kernel: Tensor) -> Tensor:
        return (kernel.movedim(self.axis, -1) @ self.basis.inverse()).movedim(-1, self.axis).contiguous()


def _moment_power(latents: Tensor, power: float) -> Tensor:
    cells = latents[..., 1:-1, 1:-1].movedim(1, -1).flatten(0, 2)
    strengths, directions = torch.linalg.eigh(cells.T @ cells / len(cells))
    return directions * (strengths + _NOISE_FLOOR**2) ** power @ directions.T


class Sharpener(torch.nn.Module):
    """Trains the U-Net's first and last layers in the basis that whitens the latents of `sample`.

    An edge is a hundredth of a latent, and without this it takes thousands of steps to find. `finish` folds the basis
    into the weights.
    """

    def __init__(self, pipeline: ApDepthPipeline, sample: Patches) -> None:
        super().__init__()
        self.pipeline, self.unet, self.vae = pipeline, pipeline.unet, pipeline.vae.requires_grad_(False)
        with torch.no_grad():
            photo, flawed, sound = (pipeline.encode(maps.to(pipeline.device)) for maps in sample[:3])
        whitening = torch.block_diag(_moment_power(flawed, -0.5), _moment_power(photo, -0.5))
        first, last = self.unet.conv_in, self.unet.conv_out
        is_untrained = not last.weight.any()
        parametrize.register_parametrization(first, "weight", _InBasis(whitening, 1))
        parametrize.register_parametrization(last, "weight", _InBasis(_moment_power(sound - flawed, 0.5), 0))
        if is_untrained:
            torch.nn.init.kaiming_normal_(first.parametrizations.weight.original, nonlinearity="linear")
        self.rounding = first.register_forward_hook(lambda _layer, _inputs, output: output.to(self.hidden_dtype))
        first.forward = torch.autocast(pipeline.device.type, enabled=False)(first.forward)  # It cancels large values.

    def forward(self, patches: Patches, bfloat16: bool) -> Tensor:
        self.hidden_dtype = torch.bfloat16 if bfloat16 else torch.float32
        maps = torch.cat([patches.flawed.expand_as(patches.photo), patches.photo])
        latents = self.pipeline.encode(maps.contiguous(memory_format=torch.channels_last)).chunk(2)
        with torch.autocast(maps.device.type, torch.bfloat16, enabled=bfloat16):
            latent = self.pipeline.predict_latent(*latents)
        return self.pipeline.decode(latent).contiguous()

    def finish(self) -> None:
        self.rounding.remove()
        del self.unet.conv_in.forward
        for layer in (self.unet.conv_in, self.unet.conv_out):
            parametrize.remove_parametrizations(layer, "weight")
        self.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def sharpening_loss(prediction: Tensor, patches: Patches, edge_weight: float, relative: bool) -> Tensor:
    """In units of each patch's contrast, since a faint edge among near objects matters as much as the skyline.

    With `relative`, an error weighs more on a near surface, as in AbsRel, so a doubtful pixel goes to the foreground.
    """
    contrast = patches.flawed.amax((2, 3), keepdim=True) - patches.flawed.amin((2, 3), keepdim=True) + _LEAST_CONTRAST
    found, sound = prediction / contrast, patches.sound / contrast
    nearness = 1 / (patches.sound - _CAMERA_DEPTH) if relative else torch.ones_like(sound)
    nearness = nearness / nearness.mean((2, 3), keepdim=True)
    error = l1_loss(found * nearness, sound * nearness, patches.known)
    return error + edge_weight * edge_loss(found, sound, patches.known)
