"""Pictures of a depth map."""

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from apdepth.errors import InputError
from apdepth.geometry.maps import quantiles
from apdepth.io.color import colorize

if TYPE_CHECKING:
    from apdepth.results.depth_map import DepthMap

SIXTEEN_BIT_OUTPUTS = ("depth_bw", "disparity")


def draw(result: "DepthMap", output: str, color_map: str, scale: bool) -> Image.Image:
    if output == "depth_colored":
        return _with_color_bar(result, color_map) if scale else colorize(result.relative, color_map=color_map)
    if scale:
        raise InputError(f"only depth_colored has a color scale, and {output} has none")
    if output in (*SIXTEEN_BIT_OUTPUTS, "control"):  # Pillow would turn 16 bits into RGB by clipping them to white.
        return Image.fromarray((gray_levels(result, output) >> 8).astype(np.uint8)).convert("RGB")
    if output == "normals":
        return Image.fromarray((result.normals * 127.5 + 128).clip(0, 255).astype(np.uint8))
    if output == "sky":
        return Image.fromarray(result.sky * np.uint8(255))
    raise InputError(f"{output!r} is not a picture. Choose depth_colored, depth_bw, disparity, normals or sky.")


def gray_levels(result: "DepthMap", output: str) -> np.ndarray:
    """HxW uint16: relative depth for `depth_bw`, and else disparity over the full range."""
    if output == "depth_bw":
        values = result.relative
    else:
        is_seen = (result.depth > 0) | result.sky
        black, white = result.disparity_range or quantiles(result.disparity[is_seen], [0.0002, 0.9998])
        values = (result.disparity - black) / ((white - black) or 1)
    return (values.clip(0, 1) * 65535).astype(np.uint16)


def _with_color_bar(result: "DepthMap", color_map: str) -> Image.Image:
    """The scale is logarithmic, so that a street's foreground has as many colors as its distance."""
    height, width = result.shape
    near = result.range[0] or 1
    far = max(result.range[1], 1.01 * near)
    is_unknown = result.depth == 0
    colors = colorize(np.log(np.where(is_unknown, near, result.depth)), np.log(near), np.log(far), color_map)
    colors.paste("black", mask=Image.fromarray(is_unknown))

    text_height = max(10, round(max(width, height) / 40))
    picture = Image.new("RGB", (width, height + round(2.8 * text_height)), "white")
    picture.paste(colors)
    bar = np.tile(np.linspace(0, 1, width), (text_height, 1))
    picture.paste(colorize(bar, color_map=color_map), (0, height + text_height // 3))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(text_height)
    for share in np.linspace(0, 1, min(7, max(2, width // (7 * text_height)))):
        x, y = share * (width - 1), height + 4 * text_height // 3
        label = f"{float(f'{near * (far / near) ** share:.3g}'):g}{' m' if result.unit == 'm' else ''}"
        pen.line([x, y - text_height // 2, x, y], "black")
        pen.text((x, y), label, "black", font, anchor={0: "la", 1: "ra"}.get(share, "ma"))
    return picture
