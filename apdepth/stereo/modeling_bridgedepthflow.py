"""BridgeDepthFlow (Lai et al., CVPR 2019): one flow network for stereo and temporal pairs alike.

Layers carry the names that they have in the authors' checkpoints.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization

from .configuration_stereo import MONODEPTH_MAX_FLOW, BridgeDepthFlowConfig
from .modeling_stereo import Pyramid, StereoModel, pytorch_init
from .stereo_ops import cost_volume, lrelu, upsample, width_and_height

_COSTS = 81
_CONTEXT_DILATIONS = (1, 2, 4, 8, 16, 1)
_PWC_FLOW_UNIT = 20


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 1)
        self.conv2 = nn.Conv2d(width, width, 3, stride, 1)
        self.conv3 = nn.Conv2d(width, 4 * width, 1)
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, 4 * width, 1, stride))

    def forward(self, features: Tensor) -> Tensor:
        return F.elu(self.conv3(F.elu(self.conv2(F.elu(self.conv1(features))))) + self.shortcut(features))


class UpStage(nn.Module):
    def __init__(self, inputs: int, extras: int, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width + extras, width, 3, padding=1)

    def forward(self, features: Tensor, extras: Sequence[Tensor]) -> Tensor:
        features = F.elu(self.conv1(F.interpolate(features, scale_factor=2)))
        return F.elu(self.conv2(torch.cat([features, *extras], 1)))


class FlowHead(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, 2, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return MONODEPTH_MAX_FLOW * self.conv1(features).tanh()


class MonodepthNet(nn.ModuleDict):
    """A U-Net on both images at once. Unlike ResNet-50's, its encoder halves the size in each layer's last block."""

    def __init__(self, config: BridgeDepthFlowConfig) -> None:
        super().__init__()
        stem = config.encoder_widths[0]
        self["conv1"] = nn.Conv2d(6, stem, 7, 2, 3)
        skips = [0, stem, stem]
        for layer, (width, depth) in enumerate(zip(config.encoder_widths, config.encoder_depths, strict=True), 1):
            sizes = zip([skips[-1], *[4 * width] * (depth - 1)], [*[1] * (depth - 1), 2], strict=True)
            self[f"layer{layer}"] = nn.Sequential(*(Bottleneck(inputs, width, stride) for inputs, stride in sizes))
            skips.append(4 * width)
        for stage, (inputs, width) in zip(range(6, 0, -1), pairwise([skips[6], *config.decoder_widths]), strict=True):
            self[f"up{stage}"] = UpStage(inputs, skips[stage - 1] + (2 if stage < 4 else 0), width)
            if stage <= 4:
                self[f"get_disp{stage}"] = FlowHead(width)

    def forward(self, first: Tensor, second: Tensor) -> Pyramid:
        skips = [F.elu(self["conv1"](torch.cat([first, second], 1)))]
        skips.append(F.max_pool2d(skips[0], 3, 2, 1))
        for layer in (1, 2, 3, 4):
            skips.append(self[f"layer{layer}"](skips[-1]))
        features = skips.pop()
        fractions: list[Tensor] = []
        for stage in range(6, 0, -1):
            extras = [skips.pop()] if skips else []
            extras += [F.interpolate(coarser, scale_factor=2) for coarser in fractions[-1:]]
            features = self[f"up{stage}"](features, extras)
            if stage <= 4:
                fractions.append(self[f"get_disp{stage}"](features))
        return tuple(fraction.float() * width_and_height(fraction) for fraction in reversed(fractions))


def _activated(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation), nn.LeakyReLU(0.1))


def _pyramid_layers(level: int) -> list[str]:
    return [f"conv{level}{suffix}" for suffix in (("aa", "a", "b") if level == 6 else ("a", "aa", "b"))]


class PWCNet(nn.ModuleDict):
    """PWC-Net (Sun et al., CVPR 2018) with dense blocks and a dilated context network."""

    def __init__(self, config: BridgeDepthFlowConfig) -> None:
        super().__init__()
        self.dense_depth, self.standardized = len(config.dense_widths), config.standardize_features
        for level, (before, after) in enumerate(pairwise([3, *config.pyramid_widths]), 1):
            first, *others = _pyramid_layers(level)
            self[first] = _activated(before, after, stride=2)
            self.update({name: _activated(after, after) for name in others})
        for level in (6, 5, 4, 3, 2):
            inputs = _COSTS if level == 6 else _COSTS + config.pyramid_widths[level - 1] + 4
            *reads, stack = accumulate([inputs, *config.dense_widths])
            for index, sizes in enumerate(zip(reads, config.dense_widths, strict=True)):
                self[f"conv{level}_{index}"] = _activated(*sizes)
            self[f"predict_flow{level}"] = nn.Conv2d(stack, 2, 3, padding=1)
            if level > 2:
                self[f"deconv{level}"] = nn.ConvTranspose2d(2, 2, 4, 2, 1)
                self[f"upfeat{level}"] = nn.ConvTranspose2d(stack, 2, 4, 2, 1)
        context = zip(pairwise([stack, *config.context_widths]), _CONTEXT_DILATIONS, strict=True)
        for number, (sizes, dilation) in enumerate(context, 1):
            self[f"dc_conv{number}"] = _activated(*sizes, dilation=dilation)
        self["dc_conv7"] = nn.Conv2d(config.context_widths[-1], 2, 3, padding=1)

    def _pyramid(self, features: Tensor) -> dict[int, Tensor]:
        levels = {}
        for level in range(1, 7):
            for name in _pyramid_layers(level):
                levels[level] = features = self[name](features)
        return levels

    def forward(self, first: Tensor, second: Tensor) -> Pyramid:
        own, other = self._pyramid(first), self._pyramid(second)
        stack = lrelu(cost_volume(own[6], other[6], None, True, self.standardized))
        flows: list[Tensor] = []
        for level in (6, 5, 4, 3, 2):
            if flows:
                prior, passed_on = self[f"deconv{level + 1}"](flows[-1]), self[f"upfeat{level + 1}"](stack)
                in_pixels = prior * (_PWC_FLOW_UNIT / 2**level)
                cost = lrelu(cost_volume(own[level], other[level], in_pixels, True, self.standardized))
                stack = torch.cat([cost, own[level], prior, passed_on], 1)
            stack = stack.contiguous(memory_format=torch.channels_last)  # Otherwise every layer rearranges it.
            for index in range(self.dense_depth):
                stack = torch.cat([self[f"conv{level}_{index}"](stack), stack], 1)
            flows.append(self[f"predict_flow{level}"](stack))
        for number in range(1, 8):
            stack = self[f"dc_conv{number}"](stack)
        flows[-1] = flows[-1] + stack
        return tuple(4 * upsample(flow.float(), 4, align_corners=True) for flow in flows[:0:-1])


class BridgeDepthFlowModel(StereoModel):
    """Nothing forces its disparity to be positive. `predict` clips it at 0."""

    config: BridgeDepthFlowConfig
    estimate = StereoModel.estimate_from_flow
    estimate_both = StereoModel.estimate_both_from_flow

    def __init__(self, config: BridgeDepthFlowConfig) -> None:
        super().__init__(config)
        self.network = MonodepthNet(config) if config.backbone == "monodepth" else PWCNet(config)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if not isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            return
        if self.config.backbone == "pwc":
            initialization.kaiming_normal_(module.weight)
            initialization.zeros_(module.bias)
        else:
            pytorch_init(module)

    def flow(self, first: Tensor, second: Tensor) -> Pyramid:
        """`first` at p matches `second` at p + flow, in pixels of each scale."""
        return self.network(first, second)
