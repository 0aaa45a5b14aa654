"""A person for close views, with a sculpted face and fingers. Sizes are as in `shapes`."""

from functools import cache

import numpy as np
import trimesh
from numpy.random import Generator

from .shapes import Part, any_material, lump, solid
from .strands import normalized, rods, tubes

_FEATURES = {  # On a unit ball: how far it stands out, its center's x and z, its width and its height.
    "tip of the nose": (0.26, 0, -0.2, 0.13, 0.16),
    "bridge of the nose": (0.1, 0, 0, 0.09, 0.2),
    "eye sockets": (-0.1, 0.33, 0.1, 0.2, 0.12),
    "lips": (0.07, 0, -0.5, 0.24, 0.07),
    "chin": (0.12, 0, -0.8, 0.3, 0.16),
    "cheeks": (0.05, 0.45, -0.22, 0.2, 0.18),
}


@cache
def _skull() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A fine ball's vertices and faces, and the relief of a face at each vertex."""
    ball = trimesh.creation.icosphere(5)
    vertices = np.array(ball.vertices)
    x, y, z = vertices.T
    relief = np.zeros(len(vertices))
    for swell, at_x, at_z, width, height in _FEATURES.values():
        relief += swell * np.exp(-(((np.abs(x) - at_x) / width) ** 2) - ((z - at_z) / height) ** 2)
    return vertices, np.array(ball.faces), relief * (y < 0)


def _head(rng: Generator) -> list[Part]:
    ball, faces, relief = _skull()
    vertices = ball * (1 + relief * rng.uniform(0.8, 1.3))[:, None]
    vertices[:, 0] *= 1 + 0.12 * ball[:, 2]  # The jaw is narrower than the brow.
    hair = rng.uniform(0.09, 0.18)
    parts = [
        Part(vertices, faces, "skin", smooth=True).moved((0.047, 0.054, 0.066), (0, 0, 0.92)),
        lump(rng, (0.112, 0.115, hair), (0, 0.016, 1 - hair / 2), "fur", 0.06),
        solid("ball", (0.03, 0.008, 0.008), (0, -0.047, 0.887), "bark"),
    ]
    for side in (-1, 1):
        eye = solid("ball", (0.015, 0.006, 0.007), (side * 0.016, -0.046, 0.927), "dark")
        ear = solid("ball", (0.008, 0.016, 0.028), (side * 0.047, 0.002, 0.918), "skin")
        parts += [eye, ear]
    return parts


def _arm(rng: Generator, side: int, shirt: str) -> list[Part]:
    shoulder = np.array([side * 0.11, 0, 0.78])
    elbow = shoulder + 0.19 * normalized(rng.normal([side * 0.4, -0.2, -1], 0.35))
    forearm = 0.16 * normalized(rng.normal([0, -0.7, -0.3], 0.6))
    wrist = elbow + forearm
    fingertips = wrist + 0.55 * forearm + rng.normal(0, 0.014, (5, 3))
    return [
        solid("ball", 0.08, shoulder, shirt),
        rods(shoulder, elbow, (0.038, 0.03), shirt, 12),
        solid("ball", 0.06, elbow, shirt),
        rods(elbow, wrist, (0.028, 0.018), rng.choice([shirt, "skin"]), 12),
        solid("ball", 0.045, wrist + 0.1 * forearm, "skin"),
        rods(wrist, fingertips, 0.006, "skin"),
    ]


def _leg(rng: Generator, side: int, trousers: str) -> Part:
    x, y = side * rng.uniform(0.05, 0.1), rng.normal(-0.02, 0.05)
    hip, knee, foot = (side * 0.05, 0, 0.55), (x, y, 0.28), (x, y * rng.uniform(-1, 1), 0)
    return tubes([[hip, knee, foot]], (0.06, 0.042, 0.028), trousers, 12)


def figure(rng: Generator) -> list[Part]:
    """A person facing -y."""
    shirt, trousers = any_material(rng), any_material(rng)
    parts = [
        *_head(rng),
        solid("ball", (0.052, 0.055, 0.14), (0, 0.006, 0.85), "skin"),
        lump(rng, (0.27, 0.13, 0.13), (0, 0.005, 0.765), shirt, 0.04),
        lump(rng, (0.23, 0.15, 0.42), (0, 0, 0.63), shirt, 0.05),
    ]
    for side in (-1, 1):
        parts += [*_arm(rng, side, shirt), _leg(rng, side, trousers)]
    return parts
