"""Any decoded picture as the upright 8-bit RGB that a viewer would show."""

import io
import re
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from apdepth.errors import InputError

_SENSOR_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)


def to_rgb(image: Any) -> Image.Image:
    """A PIL image, an HxW[xC] array or a [Cx]HxW tensor as upright 8-bit RGB.

    Arrays and tensors have a fixed range: 0..1 for floats, 0..65535 for uint16 and 0..255 for other integers.
    """
    if hasattr(image, "detach"):  # A tensor. Reading images does not import torch.
        tensor = image.detach().cpu()
        tensor = tensor.float() if tensor.is_floating_point() else tensor
        image = (tensor.movedim(0, -1) if tensor.ndim == 3 else tensor).numpy()
    if isinstance(image, np.ndarray):
        _require_image_shape(image)
        return samples_to_rgb(image, _stated_white_level(image))
    if not isinstance(image, Image.Image):
        raise TypeError(f"Expected a PIL image, an array or a tensor, not {type(image).__name__}.")
    samples = wide_samples(image)
    return _flatten(_exif_upright(image)) if samples is None else samples_to_rgb(samples, white_level(samples))


def wide_samples(image: Image.Image) -> np.ndarray | None:
    """The upright HxW[xC] samples of an image that has more than 8 bits of them, else `None`."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(_exif_upright(image))
    file, tiles = getattr(image, "fp", None), getattr(image, "tile", None)
    if not (file and tiles and re.search(r"RGBA?;16[BLN]|'RGB', 65535", str(tiles[0].args))):
        return None
    file.seek(0)
    content = file.read()
    high = _color_bytes(content, low=False)
    is_dark = np.max(high[..., :3] + np.uint8(1)) <= 64  # The white of a caption wraps round to 0.
    low = _color_bytes(content, low=True) if is_dark else high
    return high.astype(np.uint16) << 8 | low


def _color_bytes(content: bytes, low: bool) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit color. Told the other byte order, it keeps the low one."""
    image = Image.open(io.BytesIO(content))
    for index, tile in enumerate(image.tile):
        if tile.codec_name == "ppm":
            tile = tile._replace(codec_name="raw", args="RGB;16B")
        mode, *others = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if low:
            mode = str(mode)[:-1] + ("L" if str(mode).endswith("B") else "B")
        image.tile[index] = tile._replace(args=(mode, *others) if others else mode)
    return np.asarray(_exif_upright(image))


def white_level(samples: np.ndarray) -> int:
    """The value of white in a file, which does not declare it.

    Cameras store 10, 12 or 14 bits in the low end of 16, so it is the lowest such level that holds every sample.
    For floats it is the lowest of 1, 255 and 65535 that holds most of them, and highlights may lie above.
    """
    colors = _without_alpha(samples)
    if samples.dtype.kind == "f":
        _require_finite(samples)
        some = colors.flat[:: colors.size // 100_000 + 1].astype(np.float64)
        dark, bright = np.quantile(some, [0.02, 0.9])
        levels = [level for level in (1, 255, 65535) if bright <= 2 * level and dark >= -0.05 * abs(bright)]
    else:
        dark, bright = colors.min(), colors.max()
        if 0 < bright <= 65535 and _is_widened(colors):
            return 65535
        if bright == 65535:  # Software draws a caption or flags a pixel in this white, whatever the sensor's is.
            bright = colors.max(where=colors < bright, initial=0)
        levels = [level for level in _SENSOR_WHITE_LEVELS if dark >= 0 and bright <= level]
    if not levels:
        raise InputError(f"pixel values must lie in 0..1, 0..255 or 0..65535, not {dark:.3g}..{bright:.3g}")
    return levels[0]


def samples_to_rgb(samples: np.ndarray, white: int) -> Image.Image:
    """HxW[xC] gray, gray and alpha, RGB or RGBA samples from 0 to `white` as 8-bit RGB."""
    _require_image_shape(samples)
    samples = samples[..., 0] if samples.shape[2:] == (1,) else samples
    if samples.dtype == np.uint8:
        return _flatten(Image.fromarray(samples))
    if samples.dtype.kind in "iu":
        scaled = samples >> max(0, white.bit_length() - 8)
    else:
        scaled = np.multiply(samples, 255 / white, dtype=np.float32).round()
    return _flatten(Image.fromarray(scaled.clip(0, 255).astype(np.uint8)))


def _stated_white_level(values: np.ndarray) -> int:
    if values.dtype == np.uint8:
        return 255
    _require_finite(values)
    is_uint16 = values.dtype.kind == "u" and values.dtype.itemsize == 2
    white = 1 if values.dtype.kind in "fb" else 65535 if is_uint16 else 255
    low, high, rounding = float(values.min()), float(values.max()), 0.002
    if low < -rounding or high > white + rounding:
        raise InputError(
            f"The values of a {values.dtype.name} image must lie in 0..{white}, not {low:.4g}..{high:.4g}. "
            "Pass uint8 in 0..255, or floats in 0..1 that are not normalized; clip what a resize has overshot."
        )
    if is_uint16 and high <= 4095 and not _is_widened(values):
        raise InputError(
            f"A uint16 image spans 0..65535, so this one, which ends at {high:.0f}, would be all but black. "
            "Divide it by its white level: 1023 for 10 bits, 4095 for 12 bits or 65535 for 16."
        )
    return white


def _is_widened(values: np.ndarray) -> bool:
    """Whether these are 8-bit samples that were stretched to 16, and so are dark if they are small."""
    return not (values.flat[::97] % 257).any() and not (values % 257).any()


def _without_alpha(samples: np.ndarray) -> np.ndarray:
    return samples[..., :-1] if samples.shape[2:] in ((2,), (4,)) else samples


def _require_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise InputError("the image holds NaN or infinite values")


def _require_image_shape(values: np.ndarray) -> None:
    if values.size == 0 or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)):
        raise InputError(
            f"an image needs a height, a width and 1 to 4 channels, not the shape {values.shape}. "
            "An array has its channels last, and a tensor has them first."
        )


def _exif_upright(image: Image.Image) -> Image.Image:
    image.load()  # A TIFF turns itself upright here.
    return image if image.getexif().get(ExifTags.Base.Orientation, 1) == 1 else ImageOps.exif_transpose(image)


def _flatten(image: Image.Image) -> Image.Image:
    """Any 8-bit Pillow mode as RGB."""
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if inks.profile.xcolor_space == "CMYK":
            image = ImageCms.buildTransform(inks, ImageCms.createProfile("sRGB"), "CMYK", "RGB").apply(image)
    if image.has_transparency_data:
        # Editors leave arbitrary colors under fully transparent pixels, and those must not shape the depth.
        rgba = image.convert("RGBA")
        visible = rgba.getchannel("A").point([0] + [255] * 255)
        return Image.composite(Image.merge("RGB", rgba.split()[:3]), Image.new("RGB", image.size, "white"), visible)
    return image if image.mode == "RGB" else image.convert("RGB")
