"""What is scored and how, as named data. Papers differ here while using the same dataset names."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from apdepth.errors import InputError
from apdepth.geometry.alignment import ALIGNMENTS
from apdepth.geometry.crops import CROPS, crop_mask

_MAX_SOBEL_RESPONSE = 0.3
_PIXEL_RULES = {
    "in_range": "true depth inside that range",
    "all": "all true depth",
    "smooth": f"true depth inside that range and away from depth edges (Sobel response up to {_MAX_SOBEL_RESPONSE})",
}


def _require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


@dataclass(frozen=True)
class DepthProtocol:
    """How one image is scored.

    Attributes:
        alignment: One of `ALIGNMENTS`. The fits in disparity are for models that predict disparity.
        min_depth, max_depth: The aligned prediction is clipped to this range, in meters.
        pixels: Which pixels with ground truth count: those `in_range`, `all`, or the `smooth` ones in range.
        crop: One of `CROPS`. Pixels outside it do not count.
        alignment_limit: In a larger image, the fit uses all rows but only `limit / longer side` of the columns.
        processing_resolution: What a diffusion model runs at: 0 is the image's size, and `None` the model's default.
    """

    alignment: str = "least_square"
    min_depth: float = 0.0
    max_depth: float = math.inf
    pixels: Literal["in_range", "all", "smooth"] = "in_range"
    crop: str | None = None
    alignment_limit: int | None = None
    processing_resolution: int | None = None

    def __post_init__(self) -> None:
        _require_choice("alignment", self.alignment, ALIGNMENTS)
        _require_choice("crop", self.crop, (None, *CROPS))
        _require_choice("pixels", self.pixels, _PIXEL_RULES)
        if not 0 <= self.min_depth < self.max_depth:
            raise InputError(f"the depth range {self.min_depth} to {self.max_depth} is empty or negative")

    def scored_pixels(self, reference: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if self.pixels == "all":
            scored = (reference > 0) & (reference < np.inf)
        elif self.pixels == "smooth":  # ApDepth's rule, which includes the limits.
            scored = (reference >= self.min_depth) & (reference <= self.max_depth) & (reference > 0)
            scored &= _sobel_response(reference) <= _MAX_SOBEL_RESPONSE
        else:
            scored = (reference > self.min_depth) & (reference < self.max_depth)
        if self.crop:
            scored &= crop_mask(self.crop, reference.shape)
        return scored if mask is None else scored & mask

    def fitted_pixels(self, scored: np.ndarray) -> np.ndarray:
        share = (self.alignment_limit or math.inf) / max(scored.shape)
        if share >= 1 or self.alignment in ("least_square_sqrt_disp", "median"):
            return scored
        # Marigold's code subsamples only the columns. That does not bias the fit, and its ETH3D figures depend on it.
        columns = (np.arange(int(scored.shape[1] * share)) / share).astype(int)
        thinned = np.zeros_like(scored)
        thinned[:, columns] = scored[:, columns]
        return thinned if thinned.any() else scored

    def __str__(self) -> str:
        limit = f" (limit {self.alignment_limit} px)" if self.alignment_limit else ""
        crop = f", in the {self.crop} crop" if self.crop else ""
        return (
            f"alignment {self.alignment}{limit}; clipped to {self.min_depth:g}..{self.max_depth:g} m; "
            f"scored on {_PIXEL_RULES[self.pixels]}{crop}"
        )


def _sobel_response(depth: np.ndarray) -> np.ndarray:
    padded = np.pad(depth, 1, mode="edge")
    with np.errstate(invalid="ignore"):
        across, down = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
        return abs(across[:-2] + 2 * across[1:-1] + across[2:]) + abs(down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:])


_ANY_OTHER_SOURCE = DepthProtocol(min_depth=1e-3, max_depth=80)
_KITTI = DepthProtocol(min_depth=1e-5, max_depth=80, crop="kitti_eigen", processing_resolution=0)
_MARIGOLD = {
    "nyu": DepthProtocol(min_depth=1e-3, max_depth=10, crop="nyu_eigen", processing_resolution=0),
    "nyu_v2": replace(_ANY_OTHER_SOURCE, crop="nyu_eigen"),  # A user's own extract, by its name in metadata.jsonl.
    "kitti": _KITTI,
    "eth3d": DepthProtocol(min_depth=1e-5, alignment_limit=1024, processing_resolution=756),
    "scannet": DepthProtocol(min_depth=1e-3, max_depth=10, processing_resolution=0),
    "diode": DepthProtocol(min_depth=0.6, max_depth=350, pixels="all", processing_resolution=640),
    "hypersim": DepthProtocol(min_depth=1e-5, max_depth=65, processing_resolution=640),
    "vkitti": _KITTI,
}

PROTOCOLS = {
    "marigold": _MARIGOLD,
    "apdepth": _MARIGOLD | {"diode": replace(_MARIGOLD["diode"], pixels="smooth")},
    "garg": _MARIGOLD | dict.fromkeys(("kitti", "vkitti"), replace(_KITTI, crop="kitti_garg")),
}


def protocol_for(source: str, name: str = "marigold") -> DepthProtocol:
    """The named protocol's rules for a row's `source`. Sources it does not list are scored up to 80 m."""
    _require_choice("protocol", name, PROTOCOLS)
    return PROTOCOLS[name].get(source, _ANY_OTHER_SOURCE)


@dataclass(frozen=True)
class StereoProtocol:
    """How disparity becomes depth for the errors in meters. Errors in pixels do not depend on it."""

    clips_reference: bool
    min_depth: float = 1e-3
    max_depth: float = 80

    def __str__(self) -> str:
        return (
            "a bad pixel is off by at least 3 px and 5%; no crop and no alignment; predicted "
            f"{'and true ' if self.clips_reference else ''}depth clipped to {self.min_depth:g}..{self.max_depth:g} m"
        )


STEREO_PROTOCOLS = {"unos": StereoProtocol(clips_reference=True), "bdf": StereoProtocol(clips_reference=False)}


def stereo_protocol(name: str) -> StereoProtocol:
    _require_choice("a stereo protocol", name, STEREO_PROTOCOLS)
    return STEREO_PROTOCOLS[name]
