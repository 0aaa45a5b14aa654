"""Any decoded picture as the upright 8-bit RGB that a viewer would show."""

import io

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from apdepth.errors import InputError


def to_uint8(values: np.ndarray) -> np.ndarray:
    """Rescale samples of any type to 0..255.

    Floats and wide integers do not declare their white level, so it is taken to be the lowest of 1, 255 and 65535
    that holds most of the picture. Highlights above it are clipped.
    """
    if values.dtype == np.uint8:
        return values
    if not np.isfinite(values).all():
        raise InputError("the image holds NaN or infinite values")
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        white = 65535
    else:
        dark, bright = np.quantile(values.flat[:: values.size // 100_000 + 1].astype(np.float64), [0.02, 0.9])
        if dark < -0.05 * abs(bright) or bright > 2 * 65535:
            raise InputError(f"pixel values must lie in 0..1, 0..255 or 0..65535, not {dark:.3g}..{bright:.3g}")
        white = next(level for level in (1, 255, 65535) if bright <= 2 * level)
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def array_to_image(values: np.ndarray) -> Image.Image:
    """Wrap an HxW or HxWxC array of gray, gray and alpha, RGB or RGBA samples."""
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if values.size == 0 or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)):
        raise InputError(f"an image needs a height, a width and 1 to 4 channels, not the shape {values.shape}")
    return Image.fromarray(to_uint8(values))


def to_rgb(image: Image.Image | np.ndarray) -> Image.Image:
    """Apply the EXIF orientation and convert any Pillow mode to RGB."""
    image = image if isinstance(image, Image.Image) else array_to_image(image)
    image.load()  # A TIFF turns itself upright here.
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        image = array_to_image(np.asarray(image))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if inks.profile.xcolor_space == "CMYK":
            image = ImageCms.buildTransform(inks, ImageCms.createProfile("sRGB"), "CMYK", "RGB").apply(image)
    if image.has_transparency_data:
        # Editors leave arbitrary colors under fully transparent pixels, and those must not shape the depth.
        rgba = image.convert("RGBA")
        visible = rgba.getchannel("A").point([0] + [255] * 255)
        return Image.composite(Image.merge("RGB", rgba.split()[:3]), Image.new("RGB", image.size, "white"), visible)
    return image if image.mode == "RGB" else image.convert("RGB")
