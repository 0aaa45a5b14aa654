"""From two photos to disparity, occlusion and depth."""

from dataclasses import dataclass
from os import PathLike

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from apdepth.geometry.cameras import StereoCamera
from apdepth.io.images import read_image
from apdepth.io.pixels import to_rgb
from apdepth.stereo.modeling_stereo import StereoModel
from apdepth.stereo.pair_survey import survey_pair, working_scale
from apdepth.stereo.stereo_ops import horizontal_flow, pixel_grid, warp

View = str | PathLike[str] | Image.Image | np.ndarray
MAX_PIXELS = 110_000_000
_AGREEMENT_PIXELS, _AGREEMENT_SHARE = 1.5, 0.03
_SMALLEST_DISPARITY = 0.5
"""Less than this cannot be told from infinity."""


@dataclass(frozen=True)
class StereoResult:
    """HxW maps for the left view, at the input's size."""

    disparity: np.ndarray
    """float32 pixels, never negative: `left[y, x]` matches `right[y, x - d]`."""
    occluded: np.ndarray | None
    """True where the right view does not confirm the disparity, which is then a guess from the surroundings."""

    def depth(self, camera: StereoCamera) -> np.ndarray:
        """float32 metres along the optical axis, and 0 where the disparity is too small to tell."""
        known = (self.disparity > 0) & (self.disparity >= _SMALLEST_DISPARITY - camera.doffs)
        return np.where(known, camera.depth(self.disparity), 0).astype(np.float32, copy=False)


def _as_image(view: View) -> Image.Image:
    if isinstance(view, str | PathLike):
        return read_image(view)
    return to_rgb(view if isinstance(view, Image.Image) else np.asarray(view))


def _as_tensor(image: Image.Image, size: tuple[int, int]) -> Tensor:
    return torch.from_numpy(np.array(image.resize(size, Image.Resampling.BILINEAR))).permute(2, 0, 1)[None] / 255


def _disagreement(left: Tensor, right: Tensor) -> Tensor:
    """The left-right check, on Bx1xHxW disparities in pixels."""
    gap = (warp(right, horizontal_flow(-left)) - left).abs()
    return (gap > (_AGREEMENT_SHARE * left).clamp(min=_AGREEMENT_PIXELS)) | (pixel_grid(left)[:, :1] - left < -0.5)


def match_stereo(
    model: StereoModel,
    left: View,
    right: View,
    *,
    occlusion: bool = True,
    check: bool = True,
    max_disparity: float | None = None,
) -> StereoResult:
    """Match a rectified pair of files, PIL images or HxWx3 arrays. A large pair is shrunk for the model.

    Args:
        occlusion: Also match the right view, which doubles the time, and compare the two.
        check: Refuse a pair that is swapped, is not rectified or shows two scenes.
        max_disparity: The largest disparity to expect, in pixels. By default it is measured on the pair's corners.
    """
    views = _as_image(left), _as_image(right)
    width, height = size = views[0].size
    if views[1].size != size:
        raise ValueError(
            f"the views differ in size: the left is {width}x{height} and the right {views[1].width}x{views[1].height}"
        )
    if width * height > MAX_PIXELS:
        raise ValueError(f"the views have {width * height / 1e6:.0f} megapixels; the limit is {MAX_PIXELS / 1e6:.0f}")
    if max_disparity is not None and not 0 < max_disparity <= width:
        raise ValueError(f"max_disparity must be above 0 and at most the width, {width}, not {max_disparity:g}")
    survey = survey_pair(*views)
    if check and survey.problem:
        raise ValueError(survey.problem)

    scale = working_scale(model.config, size, max_disparity or survey.max_disparity)
    working_size = max(1, round(width * scale)), max(1, round(height * scale))
    found = model.predict(*(_as_tensor(view, working_size) for view in views), both_views=occlusion).cpu()
    if not found.isfinite().all():
        raise ValueError("the model gave NaN or infinite disparity. Check its weights, or run it in float32")
    disparity = F.interpolate(found[:, :1] * (width / working_size[0]), (height, width), mode="bilinear")[0, 0].numpy()
    if not occlusion:
        return StereoResult(disparity, None)
    occluded = F.interpolate(_disagreement(*found.chunk(2, 1)).byte(), (height, width), mode="nearest-exact")
    return StereoResult(disparity, occluded[0, 0].bool().numpy())
