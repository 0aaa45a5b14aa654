"""Temporal smoothing: holding depth steady from one frame of a video to the next."""

from dataclasses import dataclass

import cv2
import numpy as np

from apdepth.mono.motion import SIDE, Motion, approach, resize_flow, warp
from apdepth.mono.shots import ShotDetector

_MEMORY, _MEASURED_MEMORY, _SCALE_MEMORY = 0.85, 0.6, 0.98
_DEPTH_TOLERANCE = 0.06
"""Of the 0..1 map. A larger change between frames is taken as real, and is not averaged."""
_DISPARITY_TOLERANCE = 0.1
"""The same for disparity, as a share of it."""
_SCALE_LIMIT = 1000
"""A shot whose scale has moved this far from its first frame's has lost track, and a new one begins."""
_SAMPLE = np.s_[::4, ::4]


class _Carrier:
    """Brings maps of the frame before to the pixels of this one, whose own `disparity` is given."""

    def __init__(self, motion: Motion, disparity: np.ndarray) -> None:
        self.flow = resize_flow(motion.flow, disparity.shape)
        self.found = cv2.resize(cv2.erode(motion.found, np.ones((5, 5), np.uint8)), disparity.shape[::-1])
        self._approach = approach(motion, disparity)

    def disparity(self, earlier: np.ndarray) -> np.ndarray:
        """What it would be now, had only the camera moved."""
        return warp(earlier, self.flow) * self._approach

    def blend(self, disparity: np.ndarray, earlier: np.ndarray, memory: float) -> np.ndarray:
        """Sky stays at 0, and never mixes with a surface."""
        change = self.disparity(earlier) - disparity
        agreement = np.exp(-np.square(change / (_DISPARITY_TOLERANCE * disparity + 1e-9))) * (disparity > 0)
        return disparity + memory * self.found * agreement * change


@dataclass(frozen=True)
class _Maps:
    relative: np.ndarray
    disparity: np.ndarray


class TemporalSmoother:
    """Call it with each frame in turn. It keeps one frame, so memory does not grow.

    Attributes:
        motion: Since the frame before. `None` where the scale starts anew.
    """

    def __init__(self) -> None:
        self.motion: Motion | None = None
        self._shots, self._scale = ShotDetector(), 1.0
        # What the next frame is fitted to. Its 0..1 map is unblended, since blending would shrink the range.
        self._aligned = self._blended = _Maps(np.empty(0), np.empty(0))

    @property
    def shot(self) -> int:
        """The number of cuts so far."""
        return self._shots.shot

    def __call__(self, image: np.ndarray, relative: np.ndarray, disparity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From an HxWx3 uint8 frame and its own HxW maps to those maps on the shot's scale.

        `relative` spans 0..1 in a shot's first frame, and may leave that range later.
        """
        is_lost = self._aligned.relative.shape != relative.shape or not 1 / _SCALE_LIMIT < self._scale < _SCALE_LIMIT
        motion = self._shots(image, cut=is_lost)
        self.motion = None if self._shots.in_transition else motion
        aligned = blended = _Maps(relative, disparity)
        self._scale = 1.0
        if motion is not None:
            carrier = _Carrier(motion, disparity)
            if self.motion is not None:
                aligned = self._align(aligned, carrier, motion)
            change = warp(self._blended.relative, carrier.flow) - aligned.relative
            memory = _MEMORY * carrier.found * np.exp(-np.square(change / _DEPTH_TOLERANCE))
            blended = _Maps(
                aligned.relative + memory * change, carrier.blend(aligned.disparity, self._blended.disparity, _MEMORY)
            )
            if self.motion is not None:  # Matching each frame to the last alone would let the scale wander.
                aligned = _Maps(
                    aligned.relative, carrier.blend(aligned.disparity, self._aligned.disparity, _SCALE_MEMORY)
                )
        self._aligned, self._blended = aligned, blended
        return blended.relative, blended.disparity

    def _align(self, own: _Maps, carrier: _Carrier, motion: Motion) -> _Maps:
        relative = _match_moments(own.relative, warp(self._aligned.relative, carrier.flow), carrier.found)
        # As the camera leaves the first view behind, the 0..1 range follows what is now in view.
        renewal = min(1.0, float(np.linalg.norm(np.median(motion.flow[_SAMPLE], (0, 1)))) / SIDE)
        self._scale = _typical_ratio(carrier.disparity(self._aligned.disparity), own.disparity, carrier.found)
        return _Maps(relative + renewal * (own.relative - relative), own.disparity * self._scale)


class MeterSmoother:
    """Steady meters from measurements that are noisy, or that only some frames have."""

    def __init__(self) -> None:
        self._metric: np.ndarray | None = None
        self._factors = np.empty(0)

    @property
    def is_active(self) -> bool:
        return self._metric is not None

    def __call__(self, motion: Motion | None, disparity: np.ndarray, measured: np.ndarray | None) -> np.ndarray | None:
        """Disparity in 1/m, or `None` while the shot has had no measurement.

        Args:
            motion, disparity: From `TemporalSmoother`, and the latter at any size.
            measured: This frame's own completed disparity in 1/m, if it has one.
        """
        if motion is None or self._metric is None or self._metric.shape != disparity.shape:
            metric = measured
        elif measured is not None:
            metric = _Carrier(motion, disparity).blend(measured, self._metric, _MEASURED_MEMORY)
        else:
            # Each surface keeps its own correction while it is followed, and a new one takes the typical correction.
            carrier, typical = _Carrier(motion, disparity), np.median(self._factors[_SAMPLE])
            metric = disparity * (typical + (warp(self._factors, carrier.flow) - typical) * np.sqrt(carrier.found))
        self._metric = metric
        if metric is not None:
            is_surface = (metric > 0) & (disparity > 0)
            self._factors = np.full_like(disparity, _typical_ratio(metric, disparity, np.ones_like(disparity)))
            np.divide(metric, disparity, out=self._factors, where=is_surface)
        return metric


def _typical_ratio(reference: np.ndarray, disparity: np.ndarray, found: np.ndarray) -> float:
    """The weighted median of `reference / disparity`, off the sky."""
    theirs, ours, weights = reference[_SAMPLE], disparity[_SAMPLE], found[_SAMPLE]
    if not (seen := (theirs > 0) & (ours > 0)).any():
        return 1.0
    return float(np.quantile(theirs[seen] / ours[seen], 0.5, weights=weights[seen] + 1e-6, method="inverted_cdf"))


def _match_moments(depth: np.ndarray, reference: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Match mean and spread over the pixels that agree. Least squares would shrink the scale at every frame."""
    ours, theirs, base = depth[_SAMPLE].ravel(), reference[_SAMPLE].ravel(), found[_SAMPLE].ravel() + 1e-6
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
