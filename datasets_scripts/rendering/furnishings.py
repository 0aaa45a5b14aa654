"""Household things with fine relief. Sizes are as in `shapes`."""

import numpy as np
from numpy.random import Generator

from .shapes import Part, any_material, lump, place, rounded_box, solid, vessel, waves
from .strands import sheets, upright


def keys(rng: Generator) -> list[Part]:
    """A keyboard, tiles or brickwork."""
    rows, columns, pitch = int(rng.integers(3, 7)), int(rng.integers(4, 14)), 0.2
    side, height, unevenness = pitch * rng.uniform(0.6, 0.88), rng.uniform(0.08, 0.28), rng.choice([0, 0.4])
    material, kind = any_material(rng), rng.choice(["box", "box", "rod"])
    parts = [solid("box", (pitch * columns + 0.1, pitch * rows + 0.1, 0.1), (0, 0, 0.05), any_material(rng))]
    for y in pitch * (np.arange(rows) - (rows - 1) / 2):
        for x in pitch * (np.arange(columns) - (columns - 1) / 2):
            parts.append(solid(kind, (side, side, height * rng.normal(1, unevenness)), (x, y, 0.1), material))
    if rng.random() < 0.3:
        return [part.moved(1, (0, 0, 0.8), tilt=np.pi / 2) for part in parts]
    return parts


def gadget(rng: Generator) -> list[Part]:
    """A box with knobs and lenses stuck on it."""
    size = rng.uniform(0.4, 1, 3)
    center = np.array([0, 0, size[2] / 2])
    parts = [solid("box", size, center, any_material(rng))]
    for _ in range(rng.integers(3, 14)):
        spot = rng.uniform(-0.4, 0.4, 3)
        spot[rng.integers(3)] = rng.choice([-0.5, 0.5])
        kind = rng.choice(["box", "rod", "ring", "ball"])
        yaw, tilt = rng.choice([0, np.pi / 2], 2)
        parts.append(solid(kind, rng.uniform(0.06, 0.4), center + spot * size, any_material(rng), yaw, tilt))
    return parts


def _shelf_contents(rng: Generator, width: float, level: float, headroom: float) -> list[Part]:
    holds_books = rng.random() < 0.5
    parts, x = [], 0.03 - width / 2
    while x < width / 2 - 0.05:
        room = rng.uniform(0.015, 0.04) if holds_books else rng.uniform(0.08, 0.16)
        height, is_taken = rng.uniform(0.5, 0.85) * headroom, rng.random() < 0.8
        if is_taken and holds_books:
            size = (0.9 * room, rng.uniform(0.1, 0.18), height)
            parts.append(solid("box", size, (x, 0, level + height / 2), any_material(rng)))
        elif is_taken:
            parts += place(vessel(rng), 0.7 * height, (x + 0.03, 0, level))
        x += room
    return parts


def shelves(rng: Generator) -> list[Part]:
    width, count, material = rng.uniform(0.5, 1.3), int(rng.integers(3, 7)), any_material(rng)
    levels = np.linspace(0, 1, count + 1)
    parts = [solid("box", (0.02, 0.2, 1), (x, 0, 0.5), material) for x in (-width / 2, width / 2)]
    parts += [solid("box", (width, 0.2, 0.015), (0, 0, level), material) for level in levels]
    for level in levels[:-1]:
        parts += _shelf_contents(rng, width, level, 1 / count)
    return parts


def curtain(rng: Generator) -> list[Part]:
    x, z = np.meshgrid(np.linspace(-0.5, 0.5, 70), np.linspace(0, 1, 30))
    stretched = np.column_stack([x.ravel(), z.ravel() * rng.uniform(0.05, 0.6)])
    folds = rng.uniform(0.01, 0.04) * waves(rng, stretched, 22).reshape(x.shape)
    return [sheets(upright(x * rng.uniform(0.5, 1.5), z, folds)[None], any_material(rng))]


def sofa(rng: Generator) -> list[Part]:
    width, cover, cushions = rng.uniform(0.9, 2.4), any_material(rng), any_material(rng)
    parts = [rounded_box((width, 1, 0.45), (0, 0, 0.3), cover), rounded_box((width, 0.3, 0.9), (0, 0.4, 0.55), cover)]
    parts += [rounded_box((0.25, 1, 0.65), (x, 0, 0.38), cover) for x in (-width / 2, width / 2)]
    for x in rng.uniform(-0.35, 0.35, rng.integers(3)) * width:
        parts.append(lump(rng, (0.45, 0.2, 0.42), (x, 0.15, 0.7), cushions))
    return parts


def door(rng: Generator) -> list[Part]:
    """A panelled door in its frame, facing along y."""
    paint, width, rows = f"paint{rng.integers(4)}", rng.uniform(0.36, 0.5), int(rng.integers(1, 4))
    parts = [
        solid("box", (width, 0.02, 1), (0, 0, 0.5), paint),
        solid("box", (width + 0.05, 0.05, 0.05), (0, 0, 1), paint),
        solid("ball", (0.03, 0.09, 0.03), (0.4 * width, 0, 0.48), "dark"),
    ]
    parts += [solid("box", (0.05, 0.05, 1), (x, 0, 0.5), paint) for x in (-width / 2, width / 2)]
    for row in range(rows):
        parts.append(solid("box", (0.6 * width, 0.035, 0.75 / rows), (0, 0, (row + 0.5) / rows), paint))
    return parts
