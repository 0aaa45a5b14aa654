"""torch's layers with faster float32 inference on the CPU."""

import torch
from torch import nn

from apdepth.speed import kernels
from apdepth.speed.bands import convolve_dilated, convolve_rows, plain_rows

_WINOGRAD_CHANNELS = 45
_WINOGRAD_PIXELS = 256
_BANDED_CHANNELS = 128
_LARGE_PRODUCT = 3 * 10**8


class TunedConv2d(nn.Conv2d):
    """Wide 3x3 layers use Winograd's algorithm. Layers too narrow for that run channels-last."""

    def _fits_bands(self, maps: torch.Tensor) -> bool:
        return (
            kernels.is_plain_cpu_inference(maps)
            and (self.kernel_size, self.stride) == ((3, 3), (1, 1))
            and self.padding == self.dilation == self.dilation[::-1]
            and (self.groups, self.padding_mode, maps.ndim) == (1, "zeros", 4)
        )

    def takes_winograd(self, maps: torch.Tensor) -> bool:
        return (
            self._fits_bands(maps)
            and self.in_channels * self.out_channels >= _WINOGRAD_CHANNELS**2
            and maps.shape[2] * maps.shape[3] >= max(_WINOGRAD_PIXELS, 32 * (self.dilation[0] - 1) ** 2)
            and kernels.winograd_wins()
        )

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        widest, takes_winograd = max(self.in_channels, self.out_channels), self.takes_winograd(input)
        if self.dilation != (1, 1):
            return convolve_dilated(self, input) if takes_winograd else super().forward(input)
        if takes_winograd or (widest >= _BANDED_CHANNELS and self._fits_bands(input)):
            shape = (len(input), input.shape[2], input.shape[3])
            return convolve_rows(self, plain_rows(input), shape, direct=not takes_winograd)
        if widest < _WINOGRAD_CHANNELS and input.ndim == 4 and kernels.is_plain_cpu_inference(input):
            input = input.contiguous(memory_format=torch.channels_last)
        return super().forward(input)


class TunedLinear(nn.Linear):
    def takes_onednn(self, inputs: torch.Tensor) -> bool:
        return (
            kernels.is_plain_cpu_inference(inputs)
            and inputs.numel() * self.out_features >= _LARGE_PRODUCT
            and kernels.onednn_linear_wins()
        )

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return (
            kernels.onednn_linear(input, self.weight, self.bias) if self.takes_onednn(input) else super().forward(input)
        )
