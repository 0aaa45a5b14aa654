"""The blocks of the full-size networks, each with its steps fused."""

from typing import Any

import torch
from diffusers.models.downsampling import Downsample2D
from diffusers.models.resnet import ResnetBlock2D
from diffusers.models.upsampling import Upsample2D
from transformers.models.dinov2.modeling_dinov2 import Dinov2MLP

from apdepth.speed import kernels
from apdepth.speed.bands import activated_rows, convolve_rows, doubled_rows, halve, plain_rows
from apdepth.speed.layers import TunedConv2d, TunedLinear


def _all_take_winograd(maps: torch.Tensor, *layers: torch.nn.Module) -> bool:
    # A layer that a LoRA has wrapped is no longer a TunedConv2d.
    return all(isinstance(layer, TunedConv2d) and layer.takes_winograd(maps) for layer in layers)


class TunedResnetBlock(ResnetBlock2D):
    def forward(self, input_tensor: torch.Tensor, temb: torch.Tensor | None, *args: Any, **kwargs: Any) -> torch.Tensor:
        is_plain = temb is None and not (self.up or self.down) and self.output_scale_factor == 1
        is_plain = is_plain and isinstance(self.nonlinearity, torch.nn.SiLU)
        if not (is_plain and _all_take_winograd(input_tensor, self.conv1, self.conv2)):
            return super().forward(input_tensor, temb, *args, **kwargs)
        maps = input_tensor.contiguous()
        shape, source = (len(maps), maps.shape[2], maps.shape[3]), plain_rows(maps)

        def shortcut(index: int, rows: slice) -> torch.Tensor:
            return source(index, rows) if self.conv_shortcut is None else self.conv_shortcut(source(index, rows))

        hidden = convolve_rows(self.conv1, activated_rows(maps, self.norm1), shape)
        return convolve_rows(self.conv2, activated_rows(hidden, self.norm2), shape, add=shortcut, out=hidden)


class TunedUpsample(Upsample2D):
    def forward(self, hidden_states: torch.Tensor, output_size: Any = None, *args: Any, **kwargs: Any) -> torch.Tensor:
        is_plain = output_size is None and self.interpolate and self.norm is None and self.name == "conv"
        if not (is_plain and _all_take_winograd(hidden_states, self.conv)):
            return super().forward(hidden_states, output_size, *args, **kwargs)
        count, _, height, width = hidden_states.shape
        return convolve_rows(self.conv, doubled_rows(hidden_states), (count, 2 * height, 2 * width))


class TunedDownsample(Downsample2D):
    def forward(self, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        is_plain = self.padding == 0 and self.norm is None and isinstance(self.conv, TunedConv2d)
        if is_plain and self.conv.kernel_size == (3, 3) and kernels.is_plain_cpu_inference(hidden_states):
            return halve(self.conv, hidden_states)
        return super().forward(hidden_states, *args, **kwargs)


class TunedMlp(Dinov2MLP):
    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        first = self.fc1
        if self.config.hidden_act == "gelu" and isinstance(first, TunedLinear) and first.takes_onednn(hidden_states):
            return self.fc2(kernels.onednn_linear(hidden_states, first.weight, first.bias, gelu=True))
        return super().forward(hidden_states)


TUNED_BLOCKS = {
    ResnetBlock2D: TunedResnetBlock,
    Upsample2D: TunedUpsample,
    Downsample2D: TunedDownsample,
    Dinov2MLP: TunedMlp,
}
