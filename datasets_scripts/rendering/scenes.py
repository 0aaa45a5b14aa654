"""Random layouts of objects, in meters. The camera stands above the origin and looks along +y."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from . import shapes
from .shapes import Part, place, solid

Shape = Callable[[Generator], list[Part]]
Span = tuple[float, float]


@dataclass(frozen=True)
class Scene:
    parts: list[Part]
    eye_height: float
    pitch: float
    """Radians above the horizon."""
    field_of_view: float
    """Degrees across the longer side."""
    max_depth: float
    """Anything beyond it counts as sky."""
    texture_size: float
    outdoor: bool
    yaw: float = 0
    focus: float | None = None
    plain: bool = False
    """Whether walls, most floors and many objects are bare of texture."""


def scatter(
    rng: Generator, kinds: Sequence[Shape], counts: tuple[int, int], distances: Span, heights: Span
) -> list[Part]:
    parts = []
    for _ in range(rng.integers(*counts)):
        distance, bearing = np.exp(rng.uniform(*np.log(distances))), rng.uniform(-0.7, 0.7)
        position = (distance * np.sin(bearing), distance * np.cos(bearing), 0)
        parts += place(kinds[int(rng.integers(len(kinds)))](rng), rng.uniform(*heights), position, rng.uniform(0, 7))
    return parts


def _building(rng: Generator) -> list[Part]:
    parts = [solid("box", 1, (0, 0, 0.5), f"facade{rng.integers(3)}")]
    if rng.random() < 0.5:
        parts.append(solid("box", (0.72, 0.98, 0.72), (0, 0, 1), shapes.any_material(rng), tilt=np.pi / 4))
    return parts


def _terrain(rng: Generator, relief: float) -> Part:
    """Level ground near the camera, and hills farther out."""
    rings, spokes = 48, 96
    distance, bearing = np.meshgrid(np.geomspace(0.05, 400, rings), np.linspace(-1.5, 1.5, spokes), indexing="ij")
    ground = np.stack([distance * np.sin(bearing), distance * np.cos(bearing)], -1).reshape(-1, 2)
    hills = np.abs(shapes.waves(rng, ground, 0.02) + 0.3 * shapes.waves(rng, ground, 0.1))
    heights = relief * hills * np.clip(distance.ravel() / 60 - 0.4, 0, 1.5)
    corner = np.arange(rings * spokes).reshape(rings, spokes)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([corner + np.array([0, 1, spokes]), corner + np.array([1, spokes + 1, spokes])])
    return Part(np.column_stack([ground, heights]), faces, "ground", smooth=True)


def landscape(rng: Generator) -> Scene:
    parts = [_terrain(rng, rng.choice([0, 4, 10, 18]))]
    parts += scatter(rng, [shapes.tree], (0, 25), (12, 90), (4, 14))
    parts += scatter(rng, [_building, shapes.mast, shapes.mast, shapes.vessel], (0, 6), (14, 70), (4, 16))
    near = [shapes.rock, shapes.tree, shapes.person, shapes.animal, shapes.furniture, shapes.car]
    parts += scatter(rng, near, (0, 8), (4, 25), (0.6, 1.9))
    return Scene(parts, rng.uniform(1, 3), rng.uniform(-0.2, 0.25), rng.uniform(45, 80), 150, 3, outdoor=True)


def street(rng: Generator) -> Scene:
    width, middle, built_up = rng.uniform(3.5, 8), rng.uniform(-2, 2), rng.random()
    parts = [_terrain(rng, rng.choice([0, 0, 2])), solid("box", (2 * width, 400, 0.04), (middle, 195, 0), "road")]
    parts += [solid("box", (0.14, 3, 0.05), (middle, y, 0), "marking") for y in range(2, 90, 7)]
    parts += scatter(rng, [shapes.tree, _building], (3, 12), (70, 130), (8, 18))
    for side in (-1, 1):
        curb = middle + side * width
        parts.append(solid("box", (2, 400, 0.24), (curb + side, 195, 0), "floor"))
        for y in np.cumsum(rng.uniform(5, 14, 10)):
            if rng.random() < built_up:
                parts += place(_building(rng), rng.uniform(6, 13, 3), (curb + side * rng.uniform(8, 13), y, 0))
            else:
                parts += place(shapes.tree(rng), rng.uniform(3, 14), (curb + side * rng.uniform(3, 12), y, 0))
            if rng.random() < 0.4:
                parts += place(shapes.mast(rng), rng.uniform(2.5, 7), (curb + side * 0.5, y - 2, 0))
            if rng.random() < 0.35:
                lane = middle + side * rng.uniform(1.2, width - 1)
                parts += place(shapes.car(rng), rng.uniform(1.3, 1.7), (lane, y + 2, 0), rng.normal(0, 0.05))
    parts += scatter(rng, [shapes.person], (0, 3), (6, 25), (1.5, 1.9))
    pitch, yaw = rng.normal(0.02, 0.05), rng.normal(0, 0.15)
    return Scene(parts, rng.uniform(1.4, 2), pitch, rng.uniform(60, 88), 120, 3, outdoor=True, yaw=yaw)


def room(rng: Generator) -> Scene:
    width, length, height = rng.uniform(3, 8), rng.uniform(3, 9), rng.uniform(2.4, 3.6)
    shell = [
        solid("box", (width, 2 * length, height + 0.1), (0, 0, height / 2), "wall"),
        solid("box", (width, 2 * length, 0.02), (0, 0, 0), "floor"),
    ]
    for _ in range(rng.integers(0, 5)):
        center = (rng.uniform(-0.5, 0.5) * width, length, rng.uniform(0.8, 2))
        shell.append(
            solid("box", (rng.uniform(0.4, 1.4), 0.06, rng.uniform(0.4, 1.6)), center, shapes.any_material(rng))
        )
    parts = place(shell, 1, (rng.uniform(-0.3, 0.3) * width, 0, 0), rng.uniform(-0.6, 0.6))
    things = [shapes.furniture, shapes.furniture, shapes.crate, shapes.tree, shapes.mast, shapes.vessel, shapes.rock]
    parts += scatter(rng, things, (4, 14), (2, length + 0.5), (0.5, 1.3))
    parts += scatter(rng, [shapes.person], (0, 2), (2, length), (1.5, 1.9))
    return Scene(parts, rng.uniform(0.9, 1.8), rng.uniform(-0.35, 0.05), rng.uniform(50, 80), 30, 1, outdoor=False)


def tabletop(rng: Generator) -> Scene:
    distance, pitch = rng.uniform(0.35, 0.8), rng.uniform(-1, -0.15)
    target = distance * np.cos(pitch)
    things = [shapes.vessel, shapes.vessel, shapes.vessel, shapes.crate, shapes.rock, shapes.tree, shapes.animal]
    parts = [
        solid("box", (rng.uniform(0.7, 2), rng.uniform(1, 2.5), 0.04), (0, target, -0.02), "floor", rng.normal(0, 0.4)),
        solid("box", (5, rng.uniform(2, 5), 3), (0, 0, 0.8), "wall", rng.normal(0, 0.4)),
        *place(things[rng.integers(7)](rng), distance * rng.uniform(0.2, 0.4), (0, target, 0), rng.uniform(0, 7)),
        *scatter(rng, things, (0, 9), (target * 0.9, target + 0.6), (0.05, 0.2)),
    ]
    eye_height = 0.05 - distance * np.sin(pitch)
    return Scene(parts, eye_height, pitch, rng.uniform(35, 65), 10, 0.25, outdoor=False, focus=distance)


def portrait(rng: Generator) -> Scene:
    """A person or an animal close to the camera, in one of the other scenes."""
    setting = (room, room, landscape, street)[rng.integers(4)](rng)
    shape, height = (shapes.person, 1.7) if rng.random() < 0.6 else (shapes.animal, rng.uniform(0.5, 0.9))
    distance = rng.uniform(0.75, 1.8)
    subject = place(shape(rng), height, (rng.normal(0, 0.1) * distance, distance, 0), rng.normal(0, 0.5))
    eye_height = height * rng.uniform(0.85, 1.05)
    return replace(
        setting,
        parts=setting.parts + subject,
        eye_height=eye_height,
        pitch=np.arctan2(0.88 * height - eye_height, distance) - rng.uniform(0, 0.13),
        yaw=0,
        field_of_view=rng.uniform(35, 60),
        texture_size=0.6,
        focus=distance,
    )


SCENES = {layout.__name__: layout for layout in (landscape, street, room, tabletop, portrait)}
