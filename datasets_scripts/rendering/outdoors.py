"""Streets and open country."""

import numpy as np
from numpy.random import Generator

from .catalog import pick
from .lattices import fence, stairs, truss
from .people import person
from .plants import branching_tree, grass, plant
from .scenes import Scene, Shape, Span, any_field_of_view, scatter
from .shapes import Part, boxes, leaves_at, lump, mast, place, rock, solid, waves
from .strands import rods, sheets, upright

_CARS = "Vehicles/(chevrolet|concept|ford|peugeot|renault|suv|seat|smart|vw|van)"
_ON_PAVEMENTS = "Exterior/.*(bench|trashcan|hydrant|mailbox|railing|cafe|box$)|Vehicles/(bi|scooter|yamaha)|/cone"
_IN_PARKS = "Exterior/(?!arrow|parking|.*crossing|.*pool|rails|.*sidewalk|.*snow)|Vehicles/|horse"


def _terrain(rng: Generator, relief: float) -> Part:
    """Level ground near the camera, and hills farther out."""
    rings, spokes = 36, 64
    distance, bearing = np.meshgrid(np.geomspace(0.05, 400, rings), np.linspace(-1.5, 1.5, spokes), indexing="ij")
    ground = np.stack([distance * np.sin(bearing), distance * np.cos(bearing)], -1).reshape(-1, 2)
    hills = np.abs(waves(rng, ground, 0.02) + 0.3 * waves(rng, ground, 0.1))
    heights = relief * hills * np.clip(distance.ravel() / 60 - 0.4, 0, 1.5)
    corner = np.arange(rings * spokes).reshape(rings, spokes)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([corner + np.array([0, 1, spokes]), corner + np.array([1, spokes + 1, spokes])])
    return Part(np.column_stack([ground, heights]), faces, "ground", smooth=True)


def _building(rng: Generator, width: float) -> list[Part]:
    """Its front is at y = 0 and faces -y, with windows set back between piers."""
    floors, storey, material = rng.choice([1, 2, 2, 3, 4, 6]), rng.uniform(2.8, 3.3), f"masonry{rng.integers(4)}"
    height, bays = floors * storey + 0.5, np.linspace(0.6 - width / 2, width / 2 - 0.6, round(width / 2.4) + 1)
    levels = np.arange(floors + 1) * storey
    parts = [
        solid("box", (width - 0.3, 8.7, height - 0.1), (0, 4.5, height / 2), "dark"),
        solid("box", (width, 8.6, height), (0, 4.7, height / 2), material),
        boxes((rng.uniform(0.5, 1.3), 0.4, height), upright(bays, height / 2, 0.2), material),
        boxes((width, 0.42, rng.uniform(1.2, 1.7)), upright(0, levels + 0.1, 0.2), material),
        boxes((0.07, 0.06, height), upright((bays[1:] + bays[:-1]) / 2, height / 2, 0.14), "trim"),
    ]
    if rng.random() < 0.6:
        ridge = height + rng.uniform(2, 4)
        roof = upright([[-width / 2 - 0.3], [width / 2 + 0.3]], [height + 0.2, ridge, height + 0.2], [-0.5, 4.5, 9.5])
        gables = Part((roof * (width / (width + 0.6), 1, 1)).reshape(-1, 3), np.arange(6).reshape(2, 3), material)
        parts += [sheets(roof[None], "roof", smooth=False), gables]
    return parts


def _leafy(rng: Generator, size: np.ndarray, center: tuple[float, float, float], count: int) -> list[Part]:
    """A bush or a tree's crown: leaves about a dark core."""
    material = f"foliage{rng.integers(3)}"
    core = lump(rng, 0.85 * size, center, material, 0.16)
    clusters = core.vertices[rng.integers(len(core.vertices), size=count)]
    leaves = clusters + rng.normal(0, 0.06, (count, 3)) * size
    return [core, leaves_at(rng, leaves, 0.018 * size.mean(), material)]


def _any_tree(rng: Generator) -> list[Part]:
    if rng.random() < 0.4:
        return branching_tree(rng)
    size = rng.uniform((0.35, 0.35, 0.55), (0.7, 0.7, 0.8))
    return [rods((0, 0, 0), (0, 0, 0.5), (0.022, 0.014), "bark"), *_leafy(rng, size, (0, 0, 1 - size[2] / 2), 1800)]


def _woods(rng: Generator, spots: np.ndarray, heights: Span) -> list[Part]:
    """Trees with low crowns, at Kx3 spots."""
    crown = _leafy(rng, np.array([0.8, 0.8, 1]), (0, 0, 0.5), 900)
    return [part for spot in spots for part in place(crown, rng.uniform(*heights), spot, rng.uniform(0, 7))]


def _roadside(rng: Generator, built_up: float, ahead: int) -> list[Part]:
    """One side of a street along x, with the curb at y = 0 and the houses beyond. `ahead` is the sign of x."""
    pavement, setback = rng.uniform(1.2, 3.5), rng.choice([0, 0, 3, 7])
    parts = (
        [solid("box", (400, pavement, 0.24), (0, pavement / 2, 0), "tiles")] if rng.random() < 0.3 + built_up else []
    )
    if rng.random() > 0.2 + built_up:
        along = ahead * np.cumsum(np.geomspace(3, 9, 20))
        parts += _woods(rng, upright(along, 0, np.exp(rng.uniform(1.6, 3.3)) + rng.normal(0, 1.2, 20)), (5, 14))
    if rng.random() < 0.35:  # A wall, a hedge or a guard rail.
        material, height, bottom = [("masonry1", 2, 0), ("foliage0", 2.2, 0), ("paint0", 0.35, 0.4)][rng.integers(3)]
        height, start = height * rng.uniform(0.5, 1.2), rng.uniform(0, 15)
        parts.append(solid("box", (60, 0.4, height), (ahead * (start + 30), pavement, bottom + height / 2), material))
    widths = rng.uniform(7, 16, 9)
    for x, width in zip(ahead * (np.cumsum(widths) - widths / 2 - 6), widths, strict=True):
        if rng.random() < built_up:
            parts += place(_building(rng, width - setback / 3), 1, (x, pavement + setback + rng.uniform(0, 0.6), 0))
        elif rng.random() < 0.7:
            parts += place(_any_tree(rng), rng.uniform(6, 16), (x, pavement + rng.uniform(1, 10), 0))
        if setback and rng.random() < 0.5:
            parts += _leafy(rng, rng.uniform((2, 1.2, 1.2), (6, 2, 3)), (x, pavement + 1, 0.6), 900)
        if rng.random() < 0.25:
            parts += place(_any_tree(rng), rng.uniform(5, 10), (x + 3, 0.7, 0))
        if rng.random() < 0.3:
            parts += place(pick(rng, "street light|lamppost|park light").parts, 1, (x - 3, 0.4, 0.12))
        if rng.random() < 0.4:
            parts += place(mast(rng), rng.uniform(2.4, 4.5), (x + 1, 0.3, 0), np.pi / 2)
        if abs(x) < 35 and rng.random() < 0.5:
            thing = person(rng)[0] if rng.random() < 0.3 else pick(rng, _ON_PAVEMENTS).parts
            parts += place(thing, 1, (x, 0.6 * pavement, 0.12), rng.integers(4) * np.pi / 2)
    return parts


def _road(rng: Generator, half: float) -> list[Part]:
    """A road along y, with its markings, its traffic and what stands beside it."""
    built_up, dashes = rng.choice([0, 0.1, 0.5, 0.8, 1]), np.arange(rng.uniform(-8, 0), 120, 8)
    parts = [solid("box", (2 * half, 400, 0.02), (0, 180, -0.01), "road")]
    for x in np.arange(-3.4, 3.5, 3.4) if half > 6 else [0] * (rng.random() < 0.7):
        parts.append(boxes((0.13, rng.choice([3, 3, 8]), 0.004), upright(x, 0, dashes), "marking"))
    for side in (-1, 1):
        parts += place(_roadside(rng, built_up, -side), 1, (side * half, 0, 0), -side * np.pi / 2)
        parked = rng.choice([0.1, 0.5, 0.85]) * (built_up > 0)
        for lane, density in ((half - 1.1, parked), (1.7, 0.15 * (half > 4.5))):
            for y in np.cumsum(rng.uniform(5.2, 7, 7)):
                if rng.random() < density:
                    car = pick(rng, _CARS if rng.random() < 0.95 else "Vehicles/(truck|.*bus)", largest=13)
                    spot = (side * lane, y + car.size[1] / 2 - 2, 0)
                    parts += place(car.parts, 1, spot, np.pi * (side > 0) + rng.normal(0, 0.03))
    return parts


def street(rng: Generator) -> Scene:
    """Seen from a car, or from the pavement."""
    half, from_a_car, end = rng.uniform(3, 9), rng.random() < 0.75, np.exp(rng.uniform(3.3, 5))
    x = rng.uniform(-1, 1) * (half - 3) if from_a_car else rng.choice([-1, 1]) * (half + 0.5)
    bearings = np.linspace(-1.1, 1.1, 24)
    horizon = upright(np.sin(bearings), 0, np.cos(bearings)) * (rng.uniform(70, 130) + rng.normal(0, 6, (24, 1)))
    parts = [
        solid("box", (600, 600, 0.1), (0, 0, -0.08), "verge"),
        *_road(rng, half),
        *_woods(rng, horizon[rng.random(24) < rng.uniform(0.2, 1.5)], (10, 20)),
    ]
    if rng.random() < 0.6:  # The street ends, or turns.
        parts += place(_building(rng, rng.uniform(15, 40)), 1, (0, end, 0), rng.normal(0, 0.4))
    elif rng.random() < 0.6:
        parts += _woods(rng, upright(np.arange(-15, 16, 5), 0, end + rng.normal(0, 3, 7)), (6, 15))
    pitch, yaw = rng.normal(0, (0.025, rng.choice([0.05, 0.05, 0.45])) if from_a_car else (0.1, 0.4))
    view = rng.uniform(1.3, 1.8), pitch, any_field_of_view(rng)
    return Scene(parts, *view, 150, 2, outdoor=True, yaw=yaw, position=(x, 0), min_median_depth=3, style="photo")


def landscape(rng: Generator, clearance: float = 2) -> Scene:
    parts = [_terrain(rng, rng.choice([0, 4, 10, 18]))]
    parts += scatter(rng, [_any_tree], (1, 10), (clearance + 8, 80), (4, 14))
    parts += scatter(rng, [lambda rng: _building(rng, rng.uniform(7, 20))], (0, 4), (clearance + 18, 80), (1, 1))
    parts += scatter(rng, [truss, mast], (0, 2), (clearance + 20, 60), (4, 14))
    things: list[Shape] = [lambda rng: pick(rng, _IN_PARKS, 0.6, 7).parts] * 4 + [lambda rng: person(rng)[0]]
    parts += scatter(rng, things, (1, 7), (clearance + 2, clearance + 20), (1, 1))
    parts += scatter(rng, [rock, fence, stairs, plant, grass, grass], (0, 10), (clearance + 1, 20), (0.4, 1.3))
    eye_height = rng.uniform(1.1, 1.8) if rng.random() < 0.85 else rng.uniform(2, 12)
    pitch = rng.normal(0.04 - 0.03 * eye_height, 0.12)
    return Scene(parts, eye_height, pitch, any_field_of_view(rng), 150, 2, True, min_median_depth=2, style="photo")


def arcade(rng: Generator) -> list[Part]:
    """A wall of arches along x."""
    radius, pier, spring = rng.uniform((0.6, 0.2, 1.4), (2, 0.8, 3))
    angles, period = np.linspace(0, np.pi, 17), 2 * (radius + pier)
    x, z, top = radius * np.cos(angles), spring + radius * np.sin(angles), spring + radius + rng.uniform(0.4, 2)
    strips = [[upright(x, top, y), upright(x, z, y)] for y in (0, pier)] + [[upright(x, z), upright(x, z, pier)]]
    bay = [
        sheets(np.array(strips), "masonry0"),
        solid("box", (2 * pier, pier, top), (period / 2, pier / 2, top / 2), "masonry0"),
    ]
    return [part for index in range(-3, 4) for part in place(bay, 1, (index * period, 0, 0))]
