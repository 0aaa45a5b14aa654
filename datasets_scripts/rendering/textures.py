"""Surface textures and skies, from noise and from patches of real photographs."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

TILE = 128
_TINTS: dict[str, list[tuple[float, float, float]]] = {
    "foliage": [(0.2, 0.35, 0.12), (0.3, 0.42, 0.15), (0.12, 0.22, 0.1), (0.45, 0.38, 0.15)],
    "ground": [(0.3, 0.42, 0.17), (0.55, 0.48, 0.33), (0.4, 0.4, 0.38), (0.2, 0.33, 0.45), (0.8, 0.75, 0.65)],
    "verge": [(0.3, 0.42, 0.17), (0.42, 0.45, 0.22), (0.5, 0.45, 0.33), (0.4, 0.4, 0.38)],
    "skin": [(0.9, 0.7, 0.6), (0.75, 0.55, 0.4), (0.42, 0.28, 0.2)],
    "fur": [(0.15, 0.11, 0.08), (0.6, 0.42, 0.25), (0.75, 0.7, 0.62), (0.35, 0.3, 0.27)],
    "road": [(0.3, 0.3, 0.32), (0.5, 0.5, 0.5)],
    "bark": [(0.28, 0.2, 0.15)],
    "dark": [(0.07, 0.08, 0.1)],
    "marking": [(0.9, 0.9, 0.88)],
    "plain": [(1, 1, 1)],
    "plaster": [(0.85, 0.83, 0.78), (0.86, 0.86, 0.86), (0.82, 0.75, 0.6), (0.62, 0.7, 0.74)],
    "complexion": [(0.95, 0.76, 0.66), (0.9, 0.7, 0.6), (0.86, 0.68, 0.52), (0.7, 0.5, 0.37), (0.45, 0.3, 0.22)],
    "trim": [(0.88, 0.87, 0.84)],
    "hair": [(0.08, 0.07, 0.07), (0.2, 0.13, 0.09), (0.35, 0.22, 0.13), (0.7, 0.56, 0.36), (0.6, 0.6, 0.6)],
    "pelt": [(0.2, 0.18, 0.16), (0.72, 0.5, 0.28), (0.85, 0.82, 0.76), (0.5, 0.47, 0.44), (0.5, 0.38, 0.27)],
    "denim": [(0.17, 0.24, 0.38), (0.12, 0.12, 0.14), (0.55, 0.48, 0.36), (0.35, 0.35, 0.37)],
    "shoes": [(0.1, 0.1, 0.1), (0.3, 0.2, 0.13), (0.8, 0.8, 0.8)],
    "wood": [(0.68, 0.5, 0.3), (0.5, 0.3, 0.16), (0.3, 0.18, 0.11), (0.78, 0.66, 0.48)],
    "masonry": [(0.6, 0.33, 0.25), (0.85, 0.8, 0.68), (0.85, 0.85, 0.83), (0.55, 0.54, 0.52), (0.8, 0.68, 0.48)],
    "roof": [(0.55, 0.27, 0.18), (0.25, 0.25, 0.27)],
    "tiles": [(0.6, 0.58, 0.55), (0.75, 0.7, 0.6), (0.45, 0.45, 0.45)],
    "carpet": [(0.6, 0.54, 0.44), (0.35, 0.36, 0.4), (0.45, 0.4, 0.35)],
}
GLOSS = {"paint": 0.5, "dark": 0.6, "wood": 0.2, "tiles": 0.15, "object": 0.15, "floor": 0.1}
_ROUGHNESS = {"foliage": 0.35, "ground": 0.2, "verge": 0.2, "fur": 0.25, "skin": 0.03, "paint": 0.02, "wall": 0.03}
_ROUGHNESS |= {"plain": 0.015, "trim": 0.01, "complexion": 0.025, "road": 0.06, "plaster": 0.008, "pelt": 0.14}
_PLAIN_SHARES = {"wall": 1, "paint": 1, "floor": 0.6, "object": 0.5, "masonry": 0.5, "road": 0.5}
"""How often a material has no texture, in a plain scene."""
_COURSES = {"wood": (16, 128), "masonry": (8, 16), "roof": (8, 8), "tiles": (32, 32)}
"""The height and width of a plank, a brick or a tile, in texels."""
_SKIES = [  # zenith, horizon
    ((0.25, 0.45, 0.85), (0.7, 0.82, 0.95)),
    ((0.45, 0.68, 0.98), (0.92, 0.96, 1.0)),
    ((0.6, 0.63, 0.68), (0.85, 0.86, 0.88)),
    ((1.0, 1.0, 1.0), (1.0, 1.0, 1.0)),
    ((0.25, 0.3, 0.55), (0.98, 0.65, 0.4)),
    ((0.06, 0.12, 0.3), (0.3, 0.42, 0.6)),
]


def fractal_noise(rng: Generator, persistence: float, side: int = TILE) -> np.ndarray:
    noise = np.zeros((side, side), np.float32)
    for octave in range(6):
        coarse = rng.standard_normal((4 << octave, 4 << octave), np.float32)
        noise += persistence**octave * cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)
    return noise / noise.std()


def _cut(rng: Generator, photo: np.ndarray, side: int) -> np.ndarray:
    side = min(side, *photo.shape[:2])
    top, left = (rng.integers(extent - side + 1) for extent in photo.shape[:2])
    return photo[top : top + side, left : left + side]


def swatch(rng: Generator, photo: np.ndarray) -> np.ndarray:
    """A part of a photo that is large enough to cut textures from, and small enough to keep hundreds of."""
    return _cut(rng, photo, 2 * TILE).copy()


def _photo_patch(rng: Generator, photos: Sequence[np.ndarray]) -> np.ndarray:
    # Small patches only: a whole photo on a plane would teach that photos are flat.
    patch = _cut(rng, photos[int(rng.integers(len(photos)))], int(rng.integers(24, TILE)))
    return cv2.resize(patch, (TILE, TILE), interpolation=cv2.INTER_CUBIC).astype(np.float32) / 255


def _courses(rng: Generator, height: int, width: int) -> np.ndarray:
    """Blocks of differing shades, with joints between them."""
    rows, columns = np.mgrid[:TILE, :TILE]
    columns += (rows // height % 2) * (width // 2) * (width > height)
    shades = rng.normal(1, rng.uniform(0.02, 0.1), (TILE, TILE))[rows // height, columns // width]
    return np.where((rows % height == 0) | (columns % width == 0), rng.uniform(0.55, 0.9), shades)[..., None]


def make_texture(rng: Generator, material: str, photos: Sequence[np.ndarray], plain: bool = False) -> np.ndarray:
    """A TILE x TILE x 3 texture in 0..1. A material's trailing digit only tells its variants apart."""
    kind = material.rstrip("0123456789")
    if kind in ("picture", "view"):
        photo = photos[int(rng.integers(len(photos)))]
        photo = cv2.resize(photo, (TILE, TILE), interpolation=cv2.INTER_AREA) / np.float32(255)
        if kind == "picture":
            return photo
        is_sky = np.linspace(2, -2, TILE)[:, None] + 0.6 * fractal_noise(rng, 0.8) > rng.uniform(-2, 2)
        return np.where(is_sky[..., None], np.float32(rng.choice(_SKIES[:4])[1]), 0.6 * photo)
    if kind in _TINTS:
        tint = rng.choice(_TINTS[kind]) * rng.uniform(0.75, 1.2) + rng.normal(0, 0.015, 3)
    else:
        tint = rng.uniform(0.5 if kind == "wall" else 0.15, 0.9) + rng.normal(0, rng.choice([0.04, 0.2]), 3)
    grain = fractal_noise(rng, rng.uniform(0.6, 1.2))[..., None]
    if plain and rng.random() < _PLAIN_SHARES.get(kind, 0):
        return (tint * (1 + rng.uniform(0, 0.005) * grain)).clip(0.02, 1).astype(np.float32)
    texture = tint * (1 + _ROUGHNESS.get(kind, rng.uniform(0, 0.12)) * grain)
    if kind in ("object", "floor", "wall", "fabric", "ground", "fur") and rng.random() < 0.6:
        patch = _photo_patch(rng, photos)
        keep_color = kind in ("object", "floor") and rng.random() < 0.7
        texture = patch if keep_color else texture + rng.uniform(0.2, 0.9) * (patch - patch.mean((0, 1)))
    if kind == "wood":
        texture *= 1 + 0.1 * cv2.resize(grain[:, :4], (TILE, TILE))[..., None]
    if kind in _COURSES and rng.random() < 0.65:
        texture *= _courses(rng, *_COURSES[kind])
    elif kind in ("object", "floor", "wall", "fabric") and rng.random() < 0.25:
        period = rng.choice([16, 32, 64])
        lines = np.arange(TILE) % period < rng.integers(1, period // 2)
        texture[lines[:, None] | (lines & (rng.random() < 0.5))] *= rng.uniform(0.3, 0.8)
    return texture.clip(0.02, 1).astype(np.float32)


def make_sky(rng: Generator, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sky's color along HxWx3 unit rays, and its color at the horizon."""
    zenith, horizon = (rng.choice(_SKIES) + rng.normal(0, 0.03, (2, 3))).astype(np.float32)
    elevation = rays[..., 2:].clip(0, 1)
    sky = horizon + (zenith - horizon) * np.sqrt((elevation * 2).clip(0, 1))
    layer = rays[..., :2] / (elevation + 0.15) * float(rng.uniform(20, 70))
    noise = fractal_noise(rng, rng.uniform(0.5, 0.7), 256)
    density = cv2.remap(noise, layer[..., 0], layer[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)[..., None]
    cover = ((density - float(rng.uniform(-0.8, 2.5))) * float(rng.uniform(0.5, 2))).clip(0, 1)
    return sky + cover * (horizon.max() * (1.05 - 0.1 * density) - sky), horizon
