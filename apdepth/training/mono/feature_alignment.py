"""Stage 1: the U-Net's mid block learns to predict the features of the prior's backbone."""

from torch import Tensor, nn
from torch.nn.functional import interpolate
from transformers import DepthAnythingForDepthEstimation
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from apdepth.mono.prior_scaling import use_original_positions

_PIXELS_PER_TOKEN = 16


class FeatureAdapter(nn.Module):
    """Brings the U-Net's features to the teacher's width. It is dropped after training."""

    def __init__(self, student_width: int, teacher_width: int, hidden_width: int | None = None) -> None:
        super().__init__()
        hidden = hidden_width or teacher_width
        self.net = nn.Sequential(
            nn.Conv2d(student_width, hidden, 1),
            nn.GroupNorm(32, hidden),
            nn.SiLU(),
            nn.Conv2d(hidden, hidden, 3, padding=1),
            nn.GroupNorm(32, hidden),
            nn.SiLU(),
            nn.Conv2d(hidden, teacher_width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.net(features)


def teacher_features(prior: DepthAnythingForDepthEstimation, image: Tensor) -> Tensor:
    """The backbone's final patch tokens for Bx3xHxW images in [-1, 1], as BxCx(H/16)x(W/16)."""
    use_original_positions(prior)
    mean, std = (image.new_tensor(values)[:, None, None] for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
    grid = [-(-side // _PIXELS_PER_TOKEN) for side in image.shape[-2:]]
    size = [count * prior.config.patch_size for count in grid]
    pixels = interpolate(((image + 1) / 2 - mean) / std, size, mode="bicubic")  # The statistics are for [0, 1].
    tokens = prior.backbone(pixels).feature_maps[-1]
    return tokens[:, 1:].mT.unflatten(2, grid).float()
