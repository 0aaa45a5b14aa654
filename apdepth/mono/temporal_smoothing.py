"""Temporal smoothing: holding depth steady from one frame of a video to the next."""

from dataclasses import dataclass

import cv2
import numpy as np

_MOTION_SIDE = 256
_COLOR_TOLERANCE, _DEPTH_TOLERANCE = 12, 0.06
_MEMORY = 0.85
_CUT_BELOW = 0.4
"""A frame starts a new shot when less than this share of it is found in the frame before."""


@dataclass(frozen=True)
class _Frame:
    colors: np.ndarray
    aligned: np.ndarray
    blended: np.ndarray
    scaled: np.ndarray
    disparity: np.ndarray


class TemporalSmoother:
    """Call it with each frame in turn. It keeps one frame, so memory does not grow.

    Attributes:
        shot: The number of cuts so far. A shot's first frame spans [0, 1], and later ones may leave that range.
    """

    def __init__(self) -> None:
        self.shot = 0
        self._previous: _Frame | None = None
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)

    def __call__(self, image: np.ndarray, depth: np.ndarray, disparity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From an HxWx3 uint8 frame and its own HxW relative depth and disparity to both on the shot's scale."""
        colors = cv2.resize(image, (_MOTION_SIDE, _MOTION_SIDE), interpolation=cv2.INTER_AREA)
        previous, self._previous = self._previous, _Frame(colors, depth, depth, disparity, disparity)
        if previous is None:
            return depth, disparity
        flow, found = self._match(colors, previous.colors)
        if previous.aligned.shape != depth.shape or found.mean() < _CUT_BELOW:
            self.shot += 1
            return depth, disparity

        # As the camera leaves the first view behind, the range follows what is now in view.
        renewal = float(np.linalg.norm(np.median(flow, (0, 1)))) / _MOTION_SIDE
        size = depth.shape[::-1]
        flow = cv2.resize(flow, size) * (np.array(size, np.float32) / _MOTION_SIDE)
        found = cv2.resize(cv2.erode(found, np.ones((5, 5), np.uint8)), size)
        # The scale follows the unblended map: blending smooths, so it would shrink the scale frame after frame.
        aligned = _match_moments(depth, _warp(previous.aligned, flow), found)
        change = _warp(previous.blended, flow) - aligned
        aligned += renewal * (depth - aligned)
        memory = _MEMORY * found * np.exp(-np.square(change / _DEPTH_TOLERANCE))
        before = _warp(previous.scaled, flow)
        seen = (found > 0.5) & (disparity > 0) & (before > 0)
        scaled = disparity * (np.median(before[seen] / disparity[seen]) if seen.any() else 1)
        smooth = scaled + memory * seen * (_warp(previous.disparity, flow) - scaled)
        self._previous = _Frame(colors, aligned, aligned + memory * change, scaled, smooth)
        return self._previous.blended, smooth

    def _match(self, colors: np.ndarray, previous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each pixel was, and from 0 to 1 how well it is recognized there."""

        def mismatch(other: np.ndarray) -> np.ndarray:
            difference = colors - other.astype(np.float32)
            difference -= np.median(difference[::4, ::4])  # A change of exposure is no change of scene.
            return cv2.blur(np.abs(difference).mean(2), (5, 5))

        grays = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (colors, previous)]
        flow = self._flow.calc(*grays, None)  # type: ignore[call-overload]
        still, moved = mismatch(previous), mismatch(_warp(previous, flow))
        is_still = still < moved + 0.5  # Warping by noise would blur the map a little more at each frame.
        flow[is_still] = 0
        return flow, np.exp(-np.square(np.where(is_still, still, moved) / _COLOR_TOLERANCE))


def _warp(values: np.ndarray, flow: np.ndarray) -> np.ndarray:
    rows, columns = np.indices(flow.shape[:2], np.float32)
    return cv2.remap(values, columns + flow[..., 0], rows + flow[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _match_moments(depth: np.ndarray, reference: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Match mean and spread over the pixels that agree. Least squares would shrink the scale at every frame."""
    ours, theirs, base = depth[::4, ::4].ravel(), reference[::4, ::4].ravel(), found[::4, ::4].ravel() + 1e-6
    weights = base
    for _ in range(4):
        our_mean, their_mean = (np.average(values, weights=weights) for values in (ours, theirs))
        variances = [
            np.average((values - mean) ** 2, weights=weights)
            for values, mean in ((theirs, their_mean), (ours, our_mean))
        ]
        scale = np.sqrt((variances[0] + 1e-6) / (variances[1] + 1e-6))
        errors = np.abs((ours - our_mean) * scale + their_mean - theirs)
        weights = base / (1 + np.square(errors / (3 * np.median(errors) + 1e-3)))
    return ((depth - our_mean) * scale + their_mean).astype(np.float32)
