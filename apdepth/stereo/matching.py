"""From two photos to disparity, occlusion and depth."""

from dataclasses import dataclass
from os import PathLike

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from apdepth.errors import InputError
from apdepth.geometry.cameras import StereoCamera
from apdepth.io.images import read_image
from apdepth.io.pixels import to_rgb
from apdepth.stereo.modeling_stereo import StereoModel
from apdepth.stereo.occlusion import hidden_or_unsure, views_disagree
from apdepth.stereo.pair_survey import survey_pair, working_scale

View = str | PathLike[str] | Image.Image | np.ndarray
MAX_PIXELS = 110_000_000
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
        """float32 meters along the optical axis, and 0 where the disparity is too small to tell."""
        known = (self.disparity > 0) & (self.disparity >= _SMALLEST_DISPARITY - camera.doffs)
        return np.where(known, camera.depth(self.disparity), 0).astype(np.float32, copy=False)


def _as_image(view: View) -> Image.Image:
    if isinstance(view, str | PathLike):
        return read_image(view)
    return to_rgb(view if isinstance(view, Image.Image) else np.asarray(view))


def _as_tensor(image: Image.Image, size: tuple[int, int], device: torch.device) -> Tensor:
    pixels = torch.from_numpy(np.array(image if image.size == size else image.resize(size, Image.Resampling.BILINEAR)))
    return pixels.to(device)[None].permute(0, 3, 1, 2).contiguous().float().div_(255)


def _predict(model: StereoModel, views: list[Tensor], reach: float, occlusion: bool) -> tuple[Tensor, Tensor | None]:
    """1x1xHxW disparity and, if asked for, the mask."""
    if has_confidence := hasattr(model, "predict_with_confidence"):
        found = model.predict_with_confidence(*views, **{"reach": reach} if model.device.type == "cpu" else {})
    else:
        found = model.predict(*views, both_views=occlusion)
    if not found.sum().isfinite():
        raise InputError("the model gave NaN or infinite disparity. Check its weights, or run it in float32")
    if not occlusion:
        return found[:, :1], None
    return found[:, :1], (hidden_or_unsure if has_confidence else views_disagree)(*found.chunk(2, 1))


@torch.no_grad()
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
        occlusion: Also mark the pixels that the right view does not confirm.
        check: Refuse a pair that is swapped, is not rectified or shows two scenes.
        max_disparity: The largest disparity to expect, in pixels. By default it is measured on the pair's corners.
    """
    views = _as_image(left), _as_image(right)
    width, height = size = views[0].size
    if views[1].size != size:
        raise InputError(
            f"the views differ in size: the left is {width}x{height} and the right {views[1].width}x{views[1].height}"
        )
    if width * height > MAX_PIXELS:
        raise InputError(f"the views have {width * height / 1e6:.0f} megapixels; the limit is {MAX_PIXELS / 1e6:.0f}")
    if max_disparity is not None and not 0 < max_disparity <= width:
        raise InputError(f"max_disparity must be above 0 and at most the width, {width}, not {max_disparity:g}")
    survey = survey_pair(*views)
    if check and survey.problem:
        raise InputError(survey.problem)

    reach = max_disparity or survey.max_disparity
    scale = working_scale(model.config, size, reach)
    working_size = max(1, round(width * scale)), max(1, round(height * scale))
    tensors = [_as_tensor(view, working_size, model.device) for view in views]
    disparity, occluded = _predict(model, tensors, reach * scale, occlusion)
    if working_size != size:
        disparity = F.interpolate(disparity * (width / working_size[0]), (height, width), mode="bilinear")
        if occluded is not None:
            occluded = F.interpolate(occluded.byte(), (height, width), mode="nearest-exact").bool()
    mask = None if occluded is None else occluded[0, 0].cpu().numpy()
    return StereoResult(disparity[0, 0].contiguous().cpu().numpy(), mask)
