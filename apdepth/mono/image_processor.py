"""Pixels in and out of the pipeline: input forms, sizes, resampling and pictures of depth."""

import math
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate

from apdepth.errors import InputError
from apdepth.io.color import colorize
from apdepth.io.images import read_image

RESAMPLE_MODES = {"bilinear": "bilinear", "bicubic": "bicubic", "nearest": "nearest-exact"}
NATIVE_PIXELS = 1280 * 1024
"""When neither the call nor the checkpoint names a resolution, larger images are reduced to this many pixels."""
MAX_PROCESSING_PIXELS = 32_000_000
SKY_DISPARITY = 0.01
"""As a share of the nearest surface's. A prior cannot tell less from 0."""
_LARGE_PHOTO = 4_000_000
"""Above this many pixels Pillow resizes, with the same filters and in a fifth of the time. It rounds once more."""

ImageInput = str | PathLike[str] | Image.Image | np.ndarray | torch.Tensor
Size = tuple[int, int]


def processing_size(size: Size, resolution: int | None) -> Size:
    """The (height, width) at which the networks see an image. `resolution` is the longer side; 0 keeps the size."""
    longer, pixels = max(size), math.prod(size)
    if resolution is None:
        resolution = min(longer, math.isqrt(longer**2 * NATIVE_PIXELS // pixels))
    height, width = (max(1, side * (resolution or longer) // longer) for side in size)
    if height * width > MAX_PROCESSING_PIXELS:
        raise InputError(
            f"Processing at {width}x{height} is past the limit of {MAX_PROCESSING_PIXELS // 10**6} megapixels. "
            "Choose a lower processing resolution."
        )
    return height, width


def round_up(length: int, multiple: int) -> int:
    return (length + multiple - 1) // multiple * multiple


def resize(maps: torch.Tensor, size: Size, method: str = "bilinear") -> torch.Tensor:
    """Resample BxCxHxW floats, with antialiasing and pixel centers at half integers."""
    if torch.compiler.is_exporting():  # The shortcuts below would tie the graph to the sizes that it was traced at.
        return interpolate(maps, size, mode=method, antialias=True)
    if maps.shape[-2:] == size:
        return maps
    # Upsampling needs no antialiasing, and the plain bilinear kernel is the faster one.
    upsampling = method == "bilinear" and size[0] >= maps.shape[-2] and size[1] >= maps.shape[-1]
    antialias = method != "nearest" and not upsampling
    if antialias and size[1] == 1:  # torch repeats the first row when it antialiases down to one column.
        return interpolate(maps, (size[0], 2), mode=method, antialias=True).mean(-1, keepdim=True)
    return interpolate(maps, size, mode=RESAMPLE_MODES[method], antialias=antialias)


def mark_sky(disparity: torch.Tensor) -> torch.Tensor:
    return disparity * (disparity >= SKY_DISPARITY)


class ApDepthImageProcessor:
    @staticmethod
    def unbatch(image: ImageInput | Sequence[ImageInput]) -> list[Any]:
        """List the images of any accepted input, with channels last."""
        if isinstance(image, list | tuple):
            return [single for item in image for single in ApDepthImageProcessor.unbatch(item)]
        if isinstance(image, str | PathLike | Image.Image):
            return [image]
        if isinstance(image, torch.Tensor):
            tensor = image.detach().cpu()
            tensor = tensor.float() if tensor.is_floating_point() else tensor
            image = (tensor.movedim(-3, -1) if tensor.ndim > 2 else tensor).numpy()
        if not isinstance(image, np.ndarray):
            raise TypeError(f"Expected paths, URLs, PIL images, arrays or tensors, not {type(image).__name__}.")
        return list(image) if image.ndim == 4 else [image]

    @staticmethod
    def resample(photo: Image.Image, size: Size, method: str, device: torch.device | None = None) -> torch.Tensor:
        """An RGB image as 3xHxW uint8 at `size`. It is resized, and stays, on `device` if that is a CUDA one."""
        on_cuda = device is not None and device.type == "cuda"
        if not on_cuda and photo.width * photo.height > _LARGE_PHOTO:
            photo = photo.resize(size[::-1], Image.Resampling[method.upper()])
        pixels = torch.from_numpy(np.array(photo))
        pixels = (pixels.to(device) if on_cuda else pixels).permute(2, 0, 1)
        if pixels.shape[1:] == size:
            return pixels.contiguous()
        # One band at a time keeps a large photo's float copy small. The weights were trained on rounded pixels.
        bands = (resize(band[None, None].float(), size, method) for band in pixels)
        return torch.cat([band[0].round().clamp(0, 255).byte() for band in bands])

    def preprocess(
        self, image: ImageInput, resolution: int | None, method: str, device: torch.device | None = None
    ) -> tuple[torch.Tensor, Size]:
        """One image as 3xHxW uint8 at its processing size, and its own upright size."""
        photo = read_image(image)
        size = (photo.height, photo.width)
        return self.resample(photo, processing_size(size, resolution), method, device), size

    @staticmethod
    def postprocess(depth: torch.Tensor, size: Size, method: str) -> torch.Tensor:
        """Bring CxHxW maps to `size`, within [0, 1]."""
        return resize(depth[None], size, method)[0].clamp(0, 1)

    @staticmethod
    def postprocess_disparity(disparity: torch.Tensor, size: Size, method: str = "bilinear") -> torch.Tensor:
        """Bring 1xHxW disparity to `size`, with the sky at exactly 0."""
        return mark_sky(resize(disparity[None], size, method)[0])

    @staticmethod
    def visualize_depth(
        depth: Any, val_min: float = 0.0, val_max: float = 1.0, color_map: str = "Spectral"
    ) -> list[Image.Image]:
        """Color each map of a prediction with a matplotlib color map. In `Spectral`, near is red."""
        return [colorize(values, val_min, val_max, color_map) for values in _planes(depth)]

    @staticmethod
    def visualize_uncertainty(uncertainty: Any, saturation_percentile: float = 95) -> list[Image.Image]:
        """Each map of an ensemble's spread in gray. What lies above the percentile is white."""
        scaled = (values / max(np.percentile(values, saturation_percentile), 1e-9) for values in _planes(uncertainty))
        return [Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8)) for values in scaled]

    @staticmethod
    def export_depth_to_16bit_png(depth: Any, val_min: float = 0.0, val_max: float = 1.0) -> list[Image.Image]:
        """Each map of a prediction as a 16-bit image: 0 is near and 65535 is far. Values past the range are clipped."""
        scaled = ((values.astype(np.float32) - val_min) / (val_max - val_min) for values in _planes(depth))
        return [Image.fromarray((values.clip(0, 1) * 65535).astype(np.uint16)) for values in scaled]


def _planes(depth: Any) -> list[np.ndarray]:
    maps = [np.asarray(values) for values in ApDepthImageProcessor.unbatch(depth)]
    if any(values.shape[2:] not in ((), (1,)) for values in maps):
        raise InputError(f"A depth map has one channel, but the shapes are {[values.shape for values in maps]}.")
    return [values.reshape(values.shape[:2]) for values in maps]
