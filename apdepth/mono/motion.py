"""How the picture, and the camera, moved between two frames of a video."""

from dataclasses import dataclass

import cv2
import numpy as np

SIDE = 256
"""Frames are compared at this width and height."""
_COLOR_TOLERANCE = 12
_USUAL_CONTRAST = 40


@dataclass(frozen=True)
class Motion:
    """SIDExSIDE maps of the later frame."""

    flow: np.ndarray
    """x and y to where each pixel was. It is 0 where standing still explains the pixel as well."""
    raw_flow: np.ndarray
    found: np.ndarray
    """From 0 to 1, how well each pixel is recognized there."""
    texture: np.ndarray
    """From 0 to 1. Flow is a guess where it is low."""
    tolerance: float
    """The difference of levels up to which two pixels look the same."""


def thumbnail(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def contrast(colors: np.ndarray) -> float:
    return float(cv2.meanStdDev(colors)[1].max())


def estimate_motion(colors: np.ndarray, previous: np.ndarray) -> Motion:
    """From two RGB thumbnails."""
    grays = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (colors, previous)]
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(*grays, None)  # type: ignore[call-overload]
    # All differences are small in the dark, down to those of the noise.
    spread, noise = contrast(colors), float(np.median(np.abs(cv2.Laplacian(colors, cv2.CV_32F)[::4, ::4]))) / 3
    tolerance = float(np.clip(max(_COLOR_TOLERANCE * spread / _USUAL_CONTRAST, 4 * noise), 2, _COLOR_TOLERANCE))

    def differences(other: np.ndarray, gain: float, step: int = 1) -> np.ndarray:
        difference = colors[::step, ::step] - other[::step, ::step] * np.float32(gain)
        return np.abs(difference - np.median(difference[::4, ::4]))

    # A change of exposure is no change of scene.
    warped = warp(previous, flow)
    gain = min(1, (spread + 1) / (contrast(warped) + 1), key=lambda gain: differences(warped, gain, 4).mean())
    still, moved = (
        cv2.blur(cv2.transform(differences(other, gain), np.full((1, 3), 1 / 3)), (5, 5)) / tolerance
        for other in (previous, warped)
    )
    is_still = still < moved + 0.04  # Warping by noise would blur the map a little more at each frame.
    corners = cv2.cornerMinEigenVal(cv2.pyrDown(grays[0]), 9) * np.float32(3e5 / tolerance**2)
    found = np.exp(-np.square(np.where(is_still, still, moved)))
    return Motion(flow * ~is_still[..., None], flow, found, thumbnail(corners / (1 + corners)), tolerance)


def resize_flow(flow: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    size = (shape[1], shape[0])
    return cv2.resize(flow, size) * (np.array(size, np.float32) / SIDE)


def warp(values: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """The earlier frame's `values` at the pixels of the later one."""
    return cv2.remap(values, flow, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, None, cv2.BORDER_REPLICATE)


def approach(motion: Motion, disparity: np.ndarray) -> np.ndarray:
    """By what factor the camera's own motion has raised the disparity of each pixel, as an HxW map.

    With x and y from the picture's center, the flow of a rigid scene is linear in the camera's small motion
    (Longuet-Higgins and Prazdny, 1980). Its part that radiates from the center is the relative change of depth.
    """
    height, width = disparity.shape
    extent = np.array([width, height]) / max(width, height)
    grid = np.s_[4::8, 4::8]
    y, x = np.indices((SIDE, SIDE))[:, 4::8, 4::8].reshape(2, -1) / SIDE - 0.5
    x, y, (u, v) = x * extent[0], y * extent[1], (motion.raw_flow[grid].reshape(-1, 2) * extent / SIDE).T
    typical = disparity.mean() or 1
    near = thumbnail(disparity)[grid].ravel() / typical
    one, zero, radial = np.ones_like(x), np.zeros_like(x), np.array([x, y, near])
    design = np.vstack(
        [
            np.column_stack([one, zero, -y, near, zero, *(-(x + u) * radial)]),
            np.column_stack([zero, one, x, zero, near, *(-(y + v) * radial)]),
        ]
    )
    observed, trust = np.concatenate([u, v]), np.tile((motion.found * motion.texture)[grid].ravel(), 2)
    weights = trust
    for _ in range(5):  # Things that move by themselves lose their weight.
        weighted = design.T * weights
        solution = np.linalg.solve(weighted @ design + 1e-3 * np.eye(8), weighted @ observed)
        errors = np.tile(np.hypot(*(design @ solution - observed).reshape(2, -1)), 2)
        typical_error = np.quantile(errors, 0.5, weights=trust + 1e-9, method="inverted_cdf")
        weights = trust / (1 + np.square(errors / (1.5 * typical_error + 1e-5))) ** 2
    across, down, forward = solution[5:].astype(np.float32)
    columns, rows = (
        np.linspace(-0.5, 0.5, count, dtype=np.float32) * count / max(width, height) for count in (width, height)
    )
    return (1 + across * columns + down * rows[:, None] + forward / typical * disparity).clip(0.5, 2)
