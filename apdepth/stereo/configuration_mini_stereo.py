"""The bundled stereo network's configuration."""

from huggingface_hub.dataclasses import strict

from .configuration_stereo import StereoConfig

DISPARITY_STEP = 2


@strict
class MiniStereoConfig(StereoConfig):
    """
    Attributes:
        max_disparity: 2 less than a multiple of 32. No weight depends on it.
        feature_width: Channels of the features that both views share, at half resolution.
        matching_width: Channels of the descriptors that are compared.
        context_width: Channels of the left view's features, which guide aggregation and enlargement.
        volume_widths: Channels of the cost volume at 1/8, 1/16 and 1/32 of the resolution.
    """

    model_type = "apdepth_mini_stereo"

    size_multiple: int = 32
    max_disparity: int = 222
    feature_width: int = 16
    matching_width: int = 32
    context_width: int = 32
    volume_widths: list[int] | tuple[int, ...] = (16, 32, 48)

    def validate_range(self) -> None:
        if self.max_disparity < 0 or (self.max_disparity + DISPARITY_STEP) % self.size_multiple:
            raise ValueError(f"max_disparity must be 2 less than a multiple of 32, as 222 is, not {self.max_disparity}")
