"""torch's layers with faster float32 inference on the CPU."""

import torch
from torch import nn

from apdepth.speed import kernels
from apdepth.speed.bands import convolve_rows, plain_rows

_WINOGRAD_CHANNELS = 48
_WINOGRAD_PIXELS = 256
_LARGE_PRODUCT = 10**9


class TunedConv2d(nn.Conv2d):
    """Wide 3x3 layers use Winograd's algorithm. Layers too narrow for that run channels-last."""

    def takes_winograd(self, maps: torch.Tensor) -> bool:
        return (
            kernels.is_plain_cpu_inference(maps)
            and (self.kernel_size, self.padding, self.stride, self.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
            and (self.groups, self.padding_mode, maps.ndim) == (1, "zeros", 4)
            and self.in_channels * self.out_channels >= _WINOGRAD_CHANNELS**2
            and maps.shape[2] * maps.shape[3] >= _WINOGRAD_PIXELS
            and kernels.winograd_wins()
        )

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.takes_winograd(input):
            return convolve_rows(self, plain_rows(input), (len(input), input.shape[2], input.shape[3]))
        is_narrow = max(self.in_channels, self.out_channels) < _WINOGRAD_CHANNELS
        if is_narrow and input.ndim == 4 and kernels.is_plain_cpu_inference(input):
            input = input.contiguous(memory_format=torch.channels_last)
        return super().forward(input)


class TunedLinear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if (
            kernels.is_plain_cpu_inference(input)
            and input.numel() * self.out_features >= _LARGE_PRODUCT
            and kernels.onednn_linear_wins()
        ):
            return kernels.onednn_linear(input, self.weight, self.bias)
        return super().forward(input)
