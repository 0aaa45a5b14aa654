"""Blocks of UnOS and BridgeDepthFlow with faster float32 inference on the CPU."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from apdepth.speed.kernels import is_plain_cpu_inference
from apdepth.speed.layers import convolve_doubled, convolve_joined, is_fusable
from apdepth.stereo.modeling_bridgedepthflow import Bottleneck, MonodepthNet, PWCNet, UpStage
from apdepth.stereo.modeling_unos import DecoderBlock
from apdepth.stereo.stereo_ops import lrelu


def _elu_(values: Tensor) -> Tensor:
    """torch's ELU calls expm1, which takes twice as long as all of this."""
    return torch.maximum(values, (values * math.log2(math.e)).clamp_(max=0).exp2_().sub_(1), out=values)


class TunedMonodepthNet(MonodepthNet):
    def stem(self, views: Tensor) -> Tensor:
        return _elu_(self["conv1"](views)) if is_plain_cpu_inference(views) else super().stem(views)


class TunedBottleneck(Bottleneck):
    def forward(self, features: Tensor) -> Tensor:
        if not is_plain_cpu_inference(features):
            return super().forward(features)
        return _elu_(self.conv3(_elu_(self.conv2(_elu_(self.conv1(features))))).add_(self.shortcut(features)))


class TunedUpStage(UpStage):
    def forward(self, features: Tensor, extras: Sequence[Tensor]) -> Tensor:
        if not is_fusable(self.conv1, features):
            return super().forward(features, extras)
        return _elu_(convolve_joined(self.conv2, [_elu_(convolve_doubled(self.conv1, features)), *extras]))


class TunedPWCNet(PWCNet):
    def dense_block(self, level: int, stack: Tensor) -> Tensor:
        if is_plain_cpu_inference(stack):  # Otherwise every layer rearranges the whole stack.
            stack = stack.contiguous(memory_format=torch.channels_last)
        return super().dense_block(level, stack)


class TunedDecoderBlock(DecoderBlock):
    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if not is_plain_cpu_inference(inputs):
            return super().forward(inputs)
        first, *layers, head = self.values()
        hidden = [lrelu(first(inputs))]
        for layer in layers:
            hidden = [hidden[-1], lrelu(convolve_joined(layer, hidden))]
        return convolve_joined(head, hidden), hidden[-1]
