"""Where the shots of a video begin: at cuts, and in dissolves and fades."""

import cv2
import numpy as np

from apdepth.mono.motion import Motion, contrast, estimate_motion, resize_flow, thumbnail, warp

_SMALL = (64, 64)
_CUT_FOUND, _CUT_LIKENESS = 0.4, 0.6
"""There is a cut when less of a frame is found in the one before, or their patterns correlate less."""
_DISSOLVE_LIKENESS, _DISSOLVE_DRIFT = 0.8, 0.25
"""There is a dissolve when the pattern has drifted this far, and most pixels by this share of the contrast."""
_FADE_GAIN = 3
_BLANK_CONTRAST = 2
_DRIFT_MEMORY = 0.995
_LONGEST_TRANSITION = 90


class ShotDetector:
    """Call it with each frame in turn.

    A dissolve or a fade changes each point of the scene a little at every frame, and always the same way. Summing those
    changes along the optical flow tells what the frame would look like without them.

    Attributes:
        shot: The number of cuts so far.
    """

    def __init__(self) -> None:
        self.shot = 0
        self._previous: np.ndarray | None = None
        self._drift = np.zeros((*_SMALL, 3), np.float32)
        self._pace = self._transition_pace = 0.0
        self._transition_frames = 0

    @property
    def in_transition(self) -> bool:
        """Whether the dissolve or fade that began this shot is still going on."""
        return self._transition_frames > 0

    def __call__(self, image: np.ndarray, cut: bool = False) -> Motion | None:
        """The motion since the frame before, or `None` if this HxWx3 uint8 frame starts a shot, as `cut` forces."""
        colors, previous = thumbnail(image), self._previous
        self._previous = colors
        if previous is None:
            return None
        motion = estimate_motion(colors, previous)
        now, before = _small(colors), _small(warp(previous, motion.raw_flow))
        self._pace += (float(np.median(np.abs(now - before))) - self._pace) / 2
        if self._pace < self._transition_pace / 2:
            self._transition_frames = 0

        is_cut = motion.found.mean() < _CUT_FOUND or _likeness(now, before, motion.tolerance) < _CUT_LIKENESS
        if cut or (is_cut and contrast(before) > _BLANK_CONTRAST):
            self._pace, self._transition_frames = 0, 0
        elif self.in_transition:
            self._transition_frames -= 1
            return motion
        elif self._has_drifted(now, before, motion) or (is_cut and contrast(now) > _BLANK_CONTRAST):
            self._transition_pace, self._transition_frames = self._pace, _LONGEST_TRANSITION
        else:
            return motion
        self.shot += 1
        self._drift = np.zeros_like(self._drift)
        return None

    def _has_drifted(self, now: np.ndarray, before: np.ndarray, motion: Motion) -> bool:
        change, spread = now - before, contrast(now)
        # A much larger change than most pixels have is something that moved, which is taken as it now looks.
        limit = 0.4 * spread + 4 * np.median(np.abs(change)) + 1
        is_gradual = np.exp(-np.square(np.square(change / limit)).max(2, keepdims=True))
        self._drift = _DRIFT_MEMORY * is_gradual * (warp(self._drift, resize_flow(motion.raw_flow, _SMALL)) + change)
        start = now - self._drift
        if spread > max(_FADE_GAIN * min(contrast(start), contrast(before)), _BLANK_CONTRAST):
            return True
        is_changed = np.median(np.abs(self._drift)) > _DISSOLVE_DRIFT * spread + 1
        return bool(is_changed and _likeness(now, start, motion.tolerance) < _DISSOLVE_LIKENESS)


def _small(colors: np.ndarray) -> np.ndarray:
    return cv2.resize(colors.astype(np.float32), _SMALL, interpolation=cv2.INTER_AREA)


def _likeness(one: np.ndarray, other: np.ndarray, tolerance: float) -> float:
    """The correlation of two pictures' patterns, whatever their lighting. Pictures of mere noise are alike."""

    def pattern(picture: np.ndarray) -> np.ndarray:
        # Bringing each part to one strength keeps a logo or a black bar from deciding.
        detail = picture - cv2.blur(picture, (7, 7))
        return detail / np.sqrt(cv2.blur(detail * detail, (7, 7)).clip(min=0) + (tolerance / 4) ** 2)

    one, other = pattern(one), pattern(other)
    if max(one.var(), other.var()) < 0.1:
        return 1
    return float((np.mean(one * other) + 0.02) / (one.std() * other.std() + 0.02))
