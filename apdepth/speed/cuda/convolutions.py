"""The convolutional blocks of the full-size networks, on channels-last maps with fused kernels between."""

from typing import Any

from diffusers.models.downsampling import Downsample2D
from diffusers.models.resnet import ResnetBlock2D
from diffusers.models.upsampling import Upsample2D
from torch import Tensor, channels_last, nn
from torch.nn.functional import conv2d, conv_transpose2d

from apdepth.speed.algebra import are_plain, doubling_kernel, time_offset
from apdepth.speed.cuda.operations import add_bias, can_fuse, group_norm


def _unbiased(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    return layer._conv_forward(maps.contiguous(memory_format=channels_last), layer.weight, None)


class FusedConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if self.bias is None or self.out_channels % 16 or input.ndim != 4 or not can_fuse(input):
            return super().forward(input)
        return add_bias(_unbiased(self, input), self.bias, None)


class FusedGroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        if self.affine and input.ndim == 4 and can_fuse(input):
            return group_norm(input, self, None, False)
        return super().forward(input)


class FusedResnetBlock(ResnetBlock2D):
    def forward(self, input_tensor: Tensor, temb: Tensor | None, *args: Any, **kwargs: Any) -> Tensor:
        is_plain = not (self.up or self.down or self.skip_time_act or (self.training and self.dropout.p))
        is_plain = is_plain and (self.output_scale_factor, self.time_embedding_norm) == (1, "default")
        is_plain = is_plain and isinstance(self.nonlinearity, nn.SiLU)
        layers = self.norm1, self.conv1, self.norm2, self.conv2, self.conv_shortcut
        if not (is_plain and are_plain(*layers) and can_fuse(input_tensor)):
            return super().forward(input_tensor, temb, *args, **kwargs)
        hidden = _unbiased(self.conv1, group_norm(input_tensor, self.norm1, None, True))
        hidden = group_norm(hidden, self.norm2, time_offset(self, temb, len(hidden)), True)
        hidden = _unbiased(self.conv2, hidden)
        if (shortcut := self.conv_shortcut) is None:
            return add_bias(hidden, self.conv2.bias, input_tensor)
        bias = self.conv2.bias if shortcut.bias is None else self.conv2.bias + shortcut.bias
        return add_bias(hidden, bias, _unbiased(shortcut, input_tensor))


def _is_plain_3x3(block: Any) -> bool:
    layer = getattr(block, "conv", None)
    if not (block.use_conv and block.norm is None and isinstance(layer, nn.Conv2d) and are_plain(layer)):
        return False
    return layer.kernel_size == (3, 3) and layer.bias is not None


class FusedUpsample(Upsample2D):
    def forward(self, hidden_states: Tensor, output_size: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        doubles = output_size is None or tuple(output_size) == tuple(2 * side for side in hidden_states.shape[2:])
        if not (doubles and self.interpolate and _is_plain_3x3(self) and can_fuse(hidden_states)):
            return super().forward(hidden_states, output_size, *args, **kwargs)
        kernel = doubling_kernel(self.conv.weight).contiguous(memory_format=channels_last)
        return add_bias(conv_transpose2d(hidden_states, kernel, None, 2, 1), self.conv.bias, None)


class FusedDownsample(Downsample2D):
    """Padding all round and dropping the first row and column spares a copy of the large input."""

    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not (self.padding == 0 and _is_plain_3x3(self) and can_fuse(hidden_states)):
            return super().forward(hidden_states, *args, **kwargs)
        height, width = hidden_states.shape[2:]
        halved = conv2d(hidden_states, self.conv.weight, None, 2, 2)
        return add_bias(halved[..., 1 : height // 2 + 1, 1 : width // 2 + 1], self.conv.bias, None)


FUSED_CONVOLUTIONS: dict[type, type] = {
    nn.Conv2d: FusedConv2d,
    nn.GroupNorm: FusedGroupNorm,
    ResnetBlock2D: FusedResnetBlock,
    Upsample2D: FusedUpsample,
    Downsample2D: FusedDownsample,
}
