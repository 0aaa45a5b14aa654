"""The cameras and their pose that best explain sightings of a board, by OpenCV's solvers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from apdepth.calibration.boards import Sighting
from apdepth.calibration.cameras import Calibration, Camera, Size, intrinsics_of, rigid_motion
from apdepth.errors import InputError
from apdepth.geometry.cameras import Intrinsics

_STOP = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 100, 1e-8
_COVERAGE_FOR_K3 = 0.6
"""With less, the highest distortion term fits noise, and bends the frame's edges wildly."""


@dataclass(frozen=True)
class Solution:
    calibration: Calibration
    errors: np.ndarray
    """Each sighting's root mean square distance between found and projected corners, in pixels."""
    tilt: float
    """The widest angle between two of the board's poses, in degrees."""


def covered(sightings: Sequence[Sighting], side: int, size: Size) -> np.ndarray:
    """HxW: where in a camera's frame the board's corners have been."""
    mask = np.zeros(size[::-1], np.uint8)
    for sighting in sightings:
        cv2.fillConvexPoly(mask, cv2.convexHull(sighting.pixels[side].round().astype(np.int32)), 1)
    return mask > 0


def _fit_fisheye(points: list[np.ndarray], pixels: list[np.ndarray], size: Size) -> Any:
    """The solver needs a start near the true focal length, so it is given several."""
    flags = cv2.fisheye if hasattr(cv2.fisheye, "CALIB_FIX_SKEW") else cv2  # OpenCV 5 moved them.
    options = flags.CALIB_USE_INTRINSIC_GUESS | flags.CALIB_RECOMPUTE_EXTRINSIC | flags.CALIB_FIX_SKEW
    points, pixels = ([each[None].astype(np.float64) for each in values] for values in (points, pixels))
    fits = []
    for share in (0.3, 0.45, 0.7):
        start = Camera(Intrinsics.centered(share * max(size), size[::-1])).matrix
        with suppress(cv2.error):
            fits.append(cv2.fisheye.calibrate(points, pixels, size, start, np.zeros(4), flags=options, criteria=_STOP))
    if not fits:
        raise InputError("no fisheye lens fits these views. Add views in which the board is near and tilted")
    return min(fits, key=lambda fit: np.nan_to_num(fit[0], nan=np.inf))


def _motions(turns: Sequence[np.ndarray], shifts: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [rigid_motion(cv2.Rodrigues(turn)[0], shift) for turn, shift in zip(turns, shifts, strict=True)]


def _camera(fitted: Sequence[np.ndarray], size: Size, lens: str) -> Camera:
    matrix, terms = fitted
    return Camera(intrinsics_of(matrix), *size, tuple(terms.ravel().tolist()), lens)


def _judge(rig: Calibration, boards: list[np.ndarray], sightings: Sequence[Sighting]) -> Solution:
    """`boards` are the board's poses in the left camera's frame."""
    errors = []
    for board, sighting in zip(boards, sightings, strict=True):
        gaps = [
            Calibration((camera,)).project(sighting.points @ pose[:3, :3].T + pose[:3, 3]) - found
            for camera, pose, found in zip(
                rig.raw_cameras, (board, rig.left_to_right @ board), sighting.pixels, strict=True
            )
        ]
        errors.append(np.sqrt(2 * np.mean(np.square(np.nan_to_num(gaps, nan=1000)))))
    normals = np.array(boards)[:, :3, 2]
    return Solution(rig, np.array(errors), float(np.degrees(np.arccos(np.abs(normals @ normals.T).min().clip(max=1)))))


def solve(sightings: Sequence[Sighting], size: Size, lens: str) -> Solution:
    """If a sighting is far off, the solution is only a rough one, whose errors show which."""
    points = [sighting.points for sighting in sightings]
    pixels = [[sighting.pixels[side] for sighting in sightings] for side in (0, 1)]
    flags = 0 if covered(sightings, 0, size).mean() > _COVERAGE_FOR_K3 else cv2.CALIB_FIX_K3
    if lens == "fisheye":
        left, right = (_fit_fisheye(points, side, size) for side in pixels)
    else:
        left, right = (cv2.calibrateCamera(points, side, size, None, None, flags=flags) for side in pixels)
    cameras = _camera(left[1:3], size, lens), _camera(right[1:3], size, lens)

    # One pair that was not taken at one moment can wreck the joint fit, but not the median of each pair's own pose.
    boards = _motions(*left[3:5])
    poses = np.array(_motions(*right[3:5])) @ np.linalg.inv(boards)
    turn = np.median([cv2.Rodrigues(pose[:3, :3].copy())[0] for pose in poses], 0)
    median_pose = rigid_motion(cv2.Rodrigues(turn)[0], np.median(poses[:, :3, 3], 0))
    rough = _judge(Calibration(cameras, median_pose), boards, sightings)
    if rough.errors.max() > max(5 * np.median(rough.errors), max(size) / 200):
        return rough

    fit_rig: Any = cv2.stereoCalibrateExtended
    if lens == "fisheye":
        # OpenCV's fisheye rig solver needs the same corners in every view. Undistorted, the ordinary one serves.
        ideal = [
            [cv2.fisheye.undistortPoints(view[None], fit[1], fit[2], P=fit[1])[0] for view in side]
            for side, fit in zip(pixels, (left, right), strict=True)
        ]
        fixed = left[1], np.zeros(5), right[1], np.zeros(5)
        fit = fit_rig(points, *ideal, *fixed, size, None, None, criteria=_STOP)
    else:
        start, flags = (*left[1:3], *right[1:3]), flags | cv2.CALIB_USE_INTRINSIC_GUESS
        fit = fit_rig(points, *pixels, *start, size, None, None, flags=flags, criteria=_STOP)
        cameras = _camera(fit[1:3], size, lens), _camera(fit[3:5], size, lens)
    return _judge(Calibration(cameras, rigid_motion(fit[5], fit[6])), _motions(fit[9], fit[10]), sightings)
