"""Random objects as triangle meshes. Each is about one unit tall and stands on z = 0, with z up."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import trimesh
from numpy.random import Generator
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Part:
    vertices: np.ndarray
    faces: np.ndarray
    material: str
    smooth: bool = False

    def moved(self, scale: ArrayLike = 1, to: ArrayLike = 0, yaw: float = 0, tilt: float = 0) -> "Part":
        # By hand, because SciPy is slow at this, and a scene has thousands of parts.
        (cos_yaw, cos_tilt), (sin_yaw, sin_tilt) = np.cos([yaw, tilt]), np.sin([yaw, tilt])
        about_y = np.array([[cos_tilt, 0, sin_tilt], [0, 1, 0], [-sin_tilt, 0, cos_tilt]])
        turn = np.array([[cos_yaw, -sin_yaw, 0], [sin_yaw, cos_yaw, 0], [0, 0, 1]]) @ about_y
        return replace(self, vertices=(self.vertices * np.asarray(scale)) @ turn.T + np.asarray(to))


def place(parts: list[Part], scale: ArrayLike, to: ArrayLike, yaw: float = 0) -> list[Part]:
    return [part.moved(scale, to, yaw) for part in parts]


@cache
def _unit(kind: str) -> tuple[np.ndarray, np.ndarray]:
    mesh = {
        "box": trimesh.creation.box,
        "ball": lambda: trimesh.creation.icosphere(3, radius=0.5),
        "rod": lambda: trimesh.creation.cylinder(0.5, 1, sections=12),
        "ring": lambda: trimesh.creation.torus(0.42, 0.08, 24, 8),
    }[kind]()
    return np.array(mesh.vertices), np.array(mesh.faces)


def solid(kind: str, size: ArrayLike, center: ArrayLike, material: str, yaw: float = 0, tilt: float = 0) -> Part:
    return Part(*_unit(kind), material, smooth=kind in ("ball", "ring")).moved(size, center, yaw, tilt)


def waves(rng: Generator, points: np.ndarray, frequency: float) -> np.ndarray:
    """A smooth random field of about unit spread."""
    directions = rng.normal(0, frequency, (points.shape[1], 8))
    return np.sin(points @ directions + rng.uniform(0, 7, 8)).sum(1) / 2


def lump(rng: Generator, size: ArrayLike, center: ArrayLike, material: str, roughness: float = 0.08) -> Part:
    vertices, faces = _unit("ball")
    swell = 1 + roughness * (waves(rng, vertices, 4) + 0.4 * waves(rng, vertices, 12))
    return Part(vertices * swell[:, None], faces, material, smooth=True).moved(size, center)


def rounded_box(size: ArrayLike, center: ArrayLike, material: str) -> Part:
    vertices, faces = _unit("ball")
    return Part(np.sign(vertices) * np.abs(2 * vertices) ** 0.35 / 2, faces, material, smooth=True).moved(size, center)


def leaves_at(rng: Generator, centers: np.ndarray, size: float, material: str) -> Part:
    """A random triangle at each of Kx3 points."""
    corners = (centers[:, None] + rng.normal(0, size, (len(centers), 3, 3))).reshape(-1, 3)
    return Part(corners, np.arange(len(corners)).reshape(-1, 3), material)


def any_material(rng: Generator) -> str:
    return f"object{rng.integers(10)}"


def rock(rng: Generator) -> list[Part]:
    return [lump(rng, rng.uniform(0.6, 1.4, 3), (0, 0, 0.4), any_material(rng), rng.uniform(0, 0.25))]


def crate(rng: Generator) -> list[Part]:
    size = rng.uniform(0.15, 1.1, 3)
    return [solid("box", size, (0, 0, size[2] / 2), any_material(rng))]


def vessel(rng: Generator) -> list[Part]:
    """A cup, bowl, vase or bottle, perhaps with a handle and a saucer."""
    heights = np.linspace(0, rng.uniform(0.4, 1.3), 12)
    radii = np.clip(rng.uniform(0.2, 0.5) * (1 + 0.3 * waves(rng, heights[:, None], 2.5)), 0.06, None)
    outside = np.stack([radii, heights], 1)
    level = rng.integers(2, 11)
    inside = (outside[level:] * [0.88, 1])[::-1]
    mesh = trimesh.creation.revolve(np.vstack([[0, 0], outside, inside, [0, heights[level]]]), sections=32)
    material = any_material(rng)
    parts = [Part(np.array(mesh.vertices), np.array(mesh.faces), material, smooth=True)]
    if rng.random() < 0.5:
        parts.append(solid("ring", heights[7], (radii[6] + 0.1, 0, heights[6]), material, np.pi / 2, np.pi / 2))
    if rng.random() < 0.4:
        parts.append(solid("ball", (1.6, 1.6, 0.12), (0, 0, 0.05), any_material(rng)))
    return parts


def furniture(rng: Generator) -> list[Part]:
    """A table, chair or shelf."""
    width, length, leg = rng.uniform(0.5, 1.6), rng.uniform(0.4, 0.9), rng.uniform(0.02, 0.08)
    material = any_material(rng)
    boards = np.linspace(0.9, 0.2, rng.choice([1, 1, 3]))
    parts = [solid("box", (width, length, 0.05), (0, 0, z), material) for z in boards]
    corners = [(x * (width - leg) / 2, y * (length - leg) / 2, 0.45) for x in (-1, 1) for y in (-1, 1)]
    parts += [solid("box", (leg, leg, 0.9), corner, material) for corner in corners]
    if rng.random() < 0.4:
        slats = np.linspace(-width / 2, width / 2, rng.integers(3, 8))
        parts += [solid("box", (leg, leg, 0.7), (x, length / 2, 1.25), material) for x in slats]
    elif rng.random() < 0.7:
        parts += place(vessel(rng), 0.3, (0, 0, 0.92))
    return parts


def tree(rng: Generator) -> list[Part]:
    crown = np.array([1, 1, 1.3]) * rng.uniform(0.35, 0.7)
    center = np.array([0, 0, rng.uniform(0.35, 0.7)])
    material, count = f"foliage{rng.integers(2)}", int(rng.integers(200, 1200))
    clusters = center + rng.uniform(-0.4, 0.4, (10, 3)) * crown
    leaves = clusters[rng.integers(10, size=count)] + rng.normal(0, 0.09, (count, 3)) * crown
    return [
        solid("rod", (0.04, 0.04, 0.7), (0, 0, 0.3), "bark", tilt=rng.normal(0, 0.06)),
        lump(rng, crown * rng.uniform(0.5, 0.95), center, material, 0.2),
        leaves_at(rng, leaves, rng.uniform(0.01, 0.025), material),
    ]


def mast(rng: Generator) -> list[Part]:
    """A signpost, lamp post or lattice tower."""
    material, thickness = any_material(rng), rng.uniform(0.012, 0.04)
    if rng.random() < 0.7:
        sign = solid("box", (rng.uniform(0.05, 0.3), 0.01, rng.uniform(0.02, 0.2)), (0, 0, 0.9), any_material(rng))
        return [solid("rod", (thickness, thickness, 1), (0, 0, 0.5), material), sign]
    posts = [solid("rod", (0.012, 0.012, 1), (x, y, 0.5), material) for x in (-0.05, 0.05) for y in (-0.05, 0.05)]
    braces = [solid("rod", (0.008, 0.008, 0.14), (0, -0.05, i / 10), material, 0, 0.8 * (-1) ** i) for i in range(10)]
    return posts + braces


def car(rng: Generator) -> list[Part]:
    paint, length = f"paint{rng.integers(4)}", rng.uniform(2.5, 3.2)
    return [
        rounded_box((1.2, length, 0.55), (0, 0, 0.42), paint),
        rounded_box((1.05, length * 0.6, 0.5), (0, -0.2, 0.75), "dark"),
        solid("box", (0.9, length * 0.45, 0.06), (0, -0.2, 0.99), paint),
        *(
            solid("rod", (0.44, 0.44, 0.16), (x, y * length, 0.22), "dark", tilt=np.pi / 2)
            for x in (-0.52, 0.52)
            for y in (-0.3, 0.3)
        ),
    ]


def person(rng: Generator) -> list[Part]:
    """A figure facing -y."""
    shirt, trousers = any_material(rng), any_material(rng)
    parts = [
        lump(rng, (0.1, 0.11, 0.135), (0, 0, 0.92), "skin", 0.02),
        lump(rng, (0.12, 0.12, rng.uniform(0.11, 0.17)), (0, 0.018, 0.935), "fur", 0.06),
        solid("ball", (0.02, 0.03, 0.035), (0, -0.052, 0.91), "skin"),
        solid("ball", (0.035, 0.012, 0.008), (0, -0.044, 0.882), "bark"),
        solid("rod", (0.055, 0.055, 0.1), (0, 0.005, 0.85), "skin"),
        lump(rng, (0.28, 0.14, 0.15), (0, 0, 0.765), shirt, 0.04),
        lump(rng, (0.24, 0.16, 0.42), (0, 0, 0.63), shirt, 0.04),
    ]
    for side in (-1, 1):
        arm = lump(rng, (0.075, 0.075, 0.42), (0, 0, -0.18), shirt)
        parts += [
            arm.moved(1, (side * 0.115, 0, 0.79), rng.normal(0, 0.8), -side * rng.uniform(0.05, 0.7)),
            lump(rng, (0.11, 0.11, 0.58), (side * 0.06, rng.normal(0, 0.03), 0.27), trousers, 0.04),
            solid("ball", (0.018, 0.012, 0.01), (side * 0.021, -0.046, 0.93), "dark"),
        ]
    return parts


def animal(rng: Generator) -> list[Part]:
    """A four-legged creature facing -y."""
    head = rng.uniform(0.35, 0.5)
    parts = [
        lump(rng, (0.5, 1.1, 0.5), (0, 0.3, 0.45), "fur"),
        lump(rng, (head, head, 0.9 * head), (0, -0.3, 0.8), "fur", 0.03),
        lump(rng, (0.17, rng.uniform(0.15, 0.35), 0.14), (0, -0.3 - head / 2.3, 0.74), "fur", 0.03),
    ]
    for side in (-1, 1):
        parts += [lump(rng, (0.14, 0.14, 0.55), (side * 0.16, y, 0.22), "fur") for y in (-0.1, 0.65)]
        parts += [
            solid("ball", (0.12, 0.04, 0.24), (side * 0.35 * head, -0.3, 0.8 + 0.45 * head), "fur", 0, side * 0.4),
            solid("ball", 0.065, (side * 0.2 * head, -0.3 - 0.42 * head, 0.85), "dark"),
        ]
    return parts
