"""Random views of an HxWx3 uint8 image with its HxW disparity, in which 0 is sky and NaN is unknown."""

import cv2
import numpy as np
from numpy.random import Generator

Labeled = tuple[np.ndarray, np.ndarray]

_SKY_HUES = [(0.35, 0.55, 1), (0.55, 0.75, 1), (0.9, 0.95, 1), (1, 0.75, 0.6), (1, 1, 1)]
_OUTLINE_WINDOW, _OUTLINE_STEP = 9, 0.08


def without_outlines(disparity: np.ndarray) -> np.ndarray:
    """Drop the labels within 4 pixels of a step of 8%, or of a hole."""
    level = np.log(np.fmax(disparity, 1e-6))
    steps = cv2.morphologyEx(level, cv2.MORPH_GRADIENT, np.ones((_OUTLINE_WINDOW, _OUTLINE_WINDOW), np.uint8))
    return np.where(steps > _OUTLINE_STEP, np.nan, disparity)


def cropped(rng: Generator, view: Labeled, size: tuple[int, int]) -> Labeled:
    """A random window, resized to (height, width)."""
    image, disparity = view
    (height, width), aspect = disparity.shape, size[1] / size[0]
    rows = max(1, int(min(height, width / aspect) * min(1, rng.uniform(0.65, 1.15))))
    columns = min(width, round(rows * aspect))
    top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
    window = np.s_[top : top + rows, left : left + columns]
    method = cv2.INTER_AREA if rows > 1.3 * size[0] else cv2.INTER_LINEAR
    return (
        cv2.resize(image[window], size[::-1], interpolation=method),
        cv2.resize(disparity[window], size[::-1], interpolation=cv2.INTER_NEAREST_EXACT),
    )


def rolled(view: Labeled, degrees: float) -> Labeled:
    """Turn the camera about its axis, which leaves depth as it is, and zoom in until the frame is full."""
    height, width = view[1].shape
    angle = np.radians(abs(degrees))
    zoom = np.cos(angle) + np.sin(angle) * max(width / height, height / width)
    turn = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, zoom)
    image, disparity = (
        cv2.warpAffine(maps, turn, (width, height), flags=method, borderMode=cv2.BORDER_REPLICATE)
        for maps, method in zip(view, (cv2.INTER_LINEAR, cv2.INTER_NEAREST), strict=True)
    )
    return image, disparity


def with_plain_sky(rng: Generator, image: np.ndarray, disparity: np.ndarray) -> np.ndarray:
    """The image under a cloudless sky of any hour."""
    light = np.exp(rng.uniform(-1.4, 0))
    ends = (rng.choice(_SKY_HUES, 2) + rng.normal(0, 0.04, (2, 3))) * light * rng.uniform(0.6, 1, (2, 1))
    sky = cv2.resize((ends.clip(0, 1) * 255).astype(np.uint8)[:, None], image.shape[1::-1])
    share = cv2.GaussianBlur((disparity == 0).astype(np.float32), (3, 3), 0.5)
    return cv2.blendLinear(sky, cv2.convertScaleAbs(image, alpha=rng.uniform(light, 1)), share, 1 - share)


def _recolored(rng: Generator, image: np.ndarray) -> np.ndarray:
    saturation = 0 if rng.random() < 0.08 else rng.uniform(0.5, 1.4)
    image = cv2.transform(image, saturation * np.eye(3) + (1 - saturation) / 3)
    gamma, gains = np.exp(rng.normal(0.1, 0.28)), rng.uniform(0.8, 1.35) * rng.normal(1, 0.05, 3)
    levels = np.linspace(0, 1, 256)[None, :, None] ** gamma
    # Cameras have deeper shadows and whiter highlights than the renderer.
    curves = (levels + rng.uniform(0, 1) * (3 * levels**2 - 2 * levels**3 - levels)) * gains
    return cv2.LUT(image, (curves.clip(0, 1) * 255).astype(np.uint8))


def _compressed(image: np.ndarray, quality: int) -> np.ndarray:
    _, file = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR))


def random_view(rng: Generator, view: Labeled, size: tuple[int, int], plain_sky: float = 0) -> Labeled:
    image, disparity = cropped(rng, view, size)
    if rng.random() < 0.2 and size[1] < 2 * size[0]:
        image, disparity = rolled((image, disparity), rng.normal(0, 7))
    if rng.random() < 0.5:
        image, disparity = cv2.flip(image, 1), cv2.flip(disparity, 1)
    return rephotographed(rng, image, disparity, plain_sky), disparity


def rephotographed(rng: Generator, image: np.ndarray, disparity: np.ndarray, plain_sky: float) -> np.ndarray:
    """The same view with other colors, sharpness and compression. `plain_sky` is the chance of a cloudless sky."""
    if rng.random() < plain_sky and (disparity[0] == 0).any():
        image = with_plain_sky(rng, image, disparity)
    if rng.random() < 0.8:
        image = _recolored(rng, image)
    if rng.random() < 0.15:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.3))
    if rng.random() < 0.3:
        image = _compressed(image, int(rng.integers(45, 96)))
    return image
