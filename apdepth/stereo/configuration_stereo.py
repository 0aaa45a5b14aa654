"""What every stereo checkpoint says about itself."""

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

FORMAT_VERSION = 1


@strict
class StereoConfig(PreTrainedConfig):
    """
    Attributes:
        image_size: The (height, width) to which every pair is resized, or `None` to run at the pair's own size.
        size_multiple: `forward` takes heights and widths that are multiples of this.
        max_disparity: The largest disparity that the network can find, in pixels of its input, if it has a limit.
        format_version: The layout of the saved files.
    """

    image_size: list[int] | tuple[int, ...] | None = None
    size_multiple: int = 1
    max_disparity: int | None = None
    format_version: int = FORMAT_VERSION

    def validate_stereo(self) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"This checkpoint has format {self.format_version}. Upgrade apdepth to open it.")
        size = self.image_size
        if size is not None and (len(size) != 2 or any(side <= 0 or side % self.size_multiple for side in size)):
            raise ValueError(f"image_size must be a height and a width in multiples of {self.size_multiple}: {size}")
