"""The layers of the small pipelines that torch would run too coarsely or too slowly. They need no Triton."""

import torch
from torch import Tensor, nn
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


class WideGroupNorm(nn.GroupNorm):
    """torch gives a whole group to one block of threads, so a norm with a single group leaves the GPU idle."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.num_groups == 1 and self.affine and input.ndim == 4 and is_plain_inference(input)):
            return super().forward(input)
        variance, mean = torch.var_mean(input.float(), (1, 2, 3), correction=0, keepdim=True)
        scale = self.weight[:, None, None] * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias[:, None, None] - mean * scale, input, scale).to(input.dtype)


SMALL_LAYERS: dict[type, type] = {DepthAnythingDepthEstimationHead: PreciseHead, nn.GroupNorm: WideGroupNorm}
