"""A float16 prior whose last layers work in float32."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, interpolate, linear
from transformers.models.depth_anything.modeling_depth_anything import DepthAnythingDepthEstimationHead

from apdepth.speed.algebra import are_plain, is_plain_inference


class PreciseHead(DepthAnythingDepthEstimationHead):
    """float16 has a thousand levels to an octave, which a map's normals would show as terraces."""

    def forward(self, hidden_states: list[Tensor], patch_height: int, patch_width: int) -> Tensor:
        features, second, last = hidden_states[self.head_in_index], self.conv2, self.conv3
        if not (features.dtype == torch.float16 and are_plain(second, last) and is_plain_inference(features)):
            return super().forward(hidden_states, patch_height, patch_width)
        size = patch_height * self.patch_size, patch_width * self.patch_size
        features = interpolate(self.conv1(features).float(), size, mode="bilinear", align_corners=True)
        features = self.activation1(conv2d(features, second.weight.float(), second.bias.float(), padding=1))
        disparity = linear(features.movedim(1, -1), last.weight.float().flatten(1), last.bias.float())
        return self.activation2(disparity[..., 0]) * self.max_depth
