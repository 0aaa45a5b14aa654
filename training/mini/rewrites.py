"""Forms of the bundled networks that compute the same values, and that OpenVINO runs faster.

A convolution with very few inputs or outputs leaves most of a processor's vector lanes idle. These forms move 4x4
pixels into the channels instead. The graph computes their kernels from the layers' weights, so none can go stale.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, pad, pixel_shuffle, pixel_unshuffle

from apdepth.speed.algebra import doubling_kernel
from apdepth.speed.blocks import REWRITES
from apdepth.speed.layers import swap_classes


class JoinedStem(nn.Module):
    """The first three layers of the VAE's linear encoder, as one 9x9 convolution with a stride of 4."""

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, pixels: Tensor) -> Tensor:
        first, second, third, bias = (
            self.layers.get_parameter(n) for n in ("0.weight", "1.weight", "2.weight", "0.bias")
        )
        kernel = conv_transpose2d(third, conv_transpose2d(second, first), stride=2)
        offset = third.sum((2, 3)) @ (second.sum((2, 3)) @ bias)
        joined = conv2d(pixel_unshuffle(pixels, 4), pixel_unshuffle(pad(kernel, (0, 3, 0, 3)), 4), offset, padding=1)
        # The layers' own padding reaches the first row and the first column.
        top, left = self.layers(pixels[:, :, :8])[:, :, :1], self.layers(pixels[..., :8])[..., :1]
        rows, columns = (torch.arange(side) for side in joined.shape[2:])
        return joined.where(columns > 0, left).where(rows[:, None] > 0, top)


class Doubling(nn.Module):
    """Nearest doubling, and then `layer`."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, maps: Tensor) -> Tensor:
        return conv_transpose2d(maps, doubling_kernel(self.layer.weight), self.layer.bias, stride=2, padding=1)


class MeanOfOutputs(nn.Module):
    """The mean of the channels that `layer` gives, which is all that the pipeline takes from the decoder."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, maps: Tensor) -> Tensor:
        kernel, bias = self.layer.weight.mean(0), self.layer.bias.mean()
        shifted = torch.stack([pad(kernel, (x, 3 - x, y, 3 - y)) for y in range(4) for x in range(4)])
        return pixel_shuffle(conv2d(maps, shifted, bias.expand(16), stride=4, padding=1), 4)


class WholeNorm(nn.GroupNorm):
    """For one group. OpenVINO's own norm would change the memory layout twice."""

    def forward(self, input: Tensor) -> Tensor:
        centered = input - input.mean((1, 2, 3), keepdim=True)
        scale = ((centered * centered).mean((1, 2, 3), keepdim=True) + self.eps).rsqrt()
        return centered * (scale * self.weight[:, None, None]) + self.bias[:, None, None]


def rewrite(pipeline: Any) -> None:
    swap_classes(pipeline.unet, {nn.GroupNorm: WholeNorm})
    swap_classes(pipeline.prior, REWRITES)
    encoder, layers = pipeline.vae.encoder, pipeline.vae.decoder.layers
    encoder.layers = nn.Sequential(JoinedStem(encoder.layers[:3]), *encoder.layers[3:])
    for index in [index for index, layer in enumerate(layers) if isinstance(layer, nn.Upsample)]:
        layers[index], layers[index + 1] = nn.Identity(), Doubling(layers[index + 1])
    layers[-1] = MeanOfOutputs(layers[-1])
