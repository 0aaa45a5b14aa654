"""Rectified stereo pairs of a scene, with exact disparity."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from apdepth.data.rendering.renderer import render
from apdepth.data.rendering.scenes import Scene
from apdepth.geometry.cameras import StereoCamera

_NEAR_DISPARITIES = (25, 120)


@dataclass(frozen=True)
class RenderedPair:
    left: np.ndarray
    right: np.ndarray
    disparity: np.ndarray
    """Pixels, for the left view; 0 in the sky."""
    camera: StereoCamera


def render_pair(rng: Generator, scene: Scene, size: tuple[int, int], photos: Sequence[np.ndarray]) -> RenderedPair:
    """Photograph a scene twice, from a baseline that suits its nearest objects."""
    scene = replace(scene, focus=None, texture_size=scene.texture_size * rng.uniform(0.5, 1))
    look, grain = rng.spawn(2)
    left = render(deepcopy(look), scene, size, photos, grain=grain)
    near_disparity = np.exp(rng.uniform(*np.log(_NEAR_DISPARITIES)))
    near_depth = np.quantile(left.depth.clip(max=scene.max_depth), 0.02)
    camera = StereoCamera(left.focal_length, float(near_disparity * near_depth / left.focal_length))
    right = render(look, scene, size, photos, camera.baseline_m, grain)
    return RenderedPair(left.image, right.image, camera.fx * camera.baseline_m / left.depth, camera)
