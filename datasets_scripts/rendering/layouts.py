"""Subjects in their settings, and the mixes of scenes that are rendered."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from .animals import pet
from .catalog import pick
from .lattices import cage, fence, truss
from .outdoors import arcade, landscape, street
from .people import person
from .plants import branching_tree, grass, plant, potted_plant
from .rooms import SMALL_THINGS, room
from .scenes import Layout, Scene, Shape, Span, any_field_of_view, scatter
from .shapes import Part, place, solid, vessel
from .strands import sheets, upright
from .toys import hallway

_THIN_THINGS: list[list[Shape]] = [[plant, plant, grass], [fence, plant], [cage, potted_plant], [branching_tree, plant]]


def _framing(rng: Generator, spans: Span, distances: Span) -> tuple[float, float, float]:
    """A field of view, a distance, and the meters that the view spans there. The first two are drawn independently."""
    while True:
        field_of_view, distance = any_field_of_view(rng), np.exp(rng.uniform(*np.log(distances)))
        span = 2 * distance * np.tan(np.radians(field_of_view) / 2)
        if spans[0] < span < spans[1]:
            return field_of_view, distance, span


def _backdrop(rng: Generator, behind: float) -> Scene:
    """A studio's plain floor, which curves up into a wall."""
    bend = np.linspace(0, np.pi / 2, 12)
    y, z = behind * np.array([[-5, *(1 + 0.5 * np.sin(bend)), 1.5], [0, *(0.5 - 0.5 * np.cos(bend)), 20]])
    sweep = sheets(upright([[-30 * behind], [30 * behind]], z, y)[None], rng.choice(["trim", "wall", "paint5"]))
    normals = np.tile(upright(0, [1, *np.cos(bend), 0], [0, *-np.sin(bend), -1]), (2, 1))
    lamp = rng.uniform((-2, -1.5, 1), (2, 0, 3)) * max(behind, 1)
    return Scene([replace(sweep, normals=normals)], 1, 0, 60, 150, 1, outdoor=False, lamp=tuple(lamp), style="photo")


def _setting(rng: Generator, distance: float) -> Scene:
    """A scene with room for a subject at this distance."""
    if rng.random() < 0.15:
        return _backdrop(rng, distance + rng.uniform(0.3, 1))
    return room(rng, distance + 0.3) if distance < 3.5 and rng.random() < 0.65 else landscape(rng, distance)


def _aimed(
    scene: Scene, subject: list[Part], distance: float, height: float, pitch: float, field_of_view: float
) -> Scene:
    """Put a subject ahead of the camera, which looks at its `height` from `distance` meters away."""
    ahead = distance * np.cos(pitch) * np.array([-np.sin(scene.yaw), np.cos(scene.yaw)])
    lamp = scene.lamp
    if lamp and np.dot(np.subtract(lamp[:2], scene.position), ahead) > 0.7 * ahead @ ahead:
        lamp = (*(scene.position + 0.2 * ahead), lamp[2])  # Few photographers shoot against the light.
    return replace(
        scene,
        lamp=lamp,
        parts=scene.parts + place(subject, 1, (*(scene.position + ahead), 0), scene.yaw),
        eye_height=height - distance * np.sin(pitch),
        pitch=pitch,
        field_of_view=field_of_view,
        texture_size=min(0.6, distance),
        focus=distance,
        min_median_depth=0.5 * distance,
    )


def portrait(rng: Generator) -> Scene:
    """From a head alone to a full figure."""
    spans = [(0.3, 0.55), (0.45, 0.8), (0.6, 1.2), (1.2, 3)][rng.integers(4)]
    field_of_view, distance, span = _framing(rng, spans, (0.35, 5))
    parts, eye_height = person(rng)
    subject = place(parts, 1, (rng.normal(0, 0.08) * span, 0, 0), rng.normal(0, 0.35))
    for side in (-1, 1):
        if span > 0.9 and rng.random() < 0.25:
            subject += place(
                person(rng)[0], 1, (side * rng.uniform(0.6, 1), rng.uniform(0, 0.5), 0), rng.normal(0, 0.6)
            )
    height = max(eye_height - rng.uniform(0.02, 0.17) * span, 0.9)
    pitch = np.arcsin(np.clip((height - rng.normal(1.52, 0.12)) / distance, -0.25, 0.12))
    return _aimed(_setting(rng, distance), subject, distance, height, pitch, field_of_view)


def animal(rng: Generator) -> Scene:
    parts, height, radius = pet(rng)
    spans, turn = (3.2 * radius, rng.choice([6, 6, 18]) * radius), rng.normal(0, 0.4)
    if rng.random() < 0.2:
        model = pick(rng, "Characters/|teddy")
        parts, height, spans, turn = model.parts, 0.55 * model.size[2], model.size.max() * np.array([1, 2.5]), 3 * turn
    field_of_view, distance, span = _framing(rng, spans, (0.2, 8))
    subject = place(parts, 1, (rng.normal(0, 0.06) * span, 0, 0), turn)
    pitch = -min(rng.uniform(0, 0.5), 1.2 / distance)
    return _aimed(_setting(rng, distance), subject, distance, height, pitch, field_of_view)


def product(rng: Generator) -> Scene:
    """One thing, from a cup to a car, that fills the view."""
    thing = pick(rng, SMALL_THINGS, 0.08, rng.choice([0.5, 2])) if rng.random() < 0.85 else pick(rng, "Vehicles", 0, 6)
    size = float(np.linalg.norm(thing.size))
    field_of_view, distance, _ = _framing(rng, (size, 2 * size), (0.8 * size, 5 * size))
    setting = _backdrop(rng, distance + size) if rng.random() < 0.6 else _setting(rng, distance + size / 2)
    pitch = -min(rng.uniform(0.1, 0.7), 1.2 / distance)
    return _aimed(
        setting, place(thing.parts, 1, 0, rng.normal(0, 0.7)), distance, thing.size[2] / 2, pitch, field_of_view
    )


def still_life(rng: Generator) -> Scene:
    field_of_view, distance, span = _framing(rng, (0.3, 1.5), (0.3, 1.8))
    height, depth = rng.uniform(0.7, 0.9), rng.uniform(0.7, 1.1)
    parts = [
        solid(
            "box", (rng.uniform(1.2, 2), depth, 0.04), (0, 0.1, height - 0.02), rng.choice(["wood", "floor", "fabric2"])
        )
    ]
    parts.append(solid("box", (0.9, 0.4, height - 0.04), (0, 0.1, height / 2 - 0.02), "wood"))
    kinds = rng.choice([SMALL_THINGS, "Kitchen/"])
    taken: list[tuple[np.ndarray, float]] = []
    for attempt in range(rng.integers(6, 30)):
        thing = pick(rng, kinds, 0.07, min(0.55 * span, 0.5))
        spot = rng.uniform((-0.5, 0.2 - depth / 2), (0.5, depth / 2)) * min(span, 1) * (attempt > 0)
        things, radius = thing.parts, thing.size[:2].max() / 2
        if rng.random() < 0.2:
            things, radius = (
                place((vessel, vessel, potted_plant)[rng.integers(3)](rng), rng.uniform(0.08, 0.2), 0),
                0.08,
            )
        if all(np.linalg.norm(spot - other) > 0.85 * (radius + reach) for other, reach in taken):
            taken.append((spot, radius))
            parts += place(things, 1, (*spot, height), rng.normal(0, 1))
    subject, pitch = place(parts, 1, 0, rng.normal(0, 0.3)), -rng.uniform(0.1, min(1.1, 1 / distance))
    return _aimed(_setting(rng, distance + 0.4), subject, distance, height + 0.06, pitch, field_of_view)


def seen_through(rng: Generator) -> Scene:
    """Arches, girders, branches or other thin things, before a landscape and its sky."""
    scene, kind = landscape(rng, 5), rng.integers(4)
    if kind == 0:
        parts = place(arcade(rng), 1, (rng.normal(0, 0.7), rng.uniform(3, 9), 0), rng.normal(0, 0.4))
    elif kind == 1:
        parts = scatter(rng, [truss, branching_tree, branching_tree], (2, 7), (6, 22), (6, 13))
    else:
        parts = scatter(rng, _THIN_THINGS[rng.integers(4)], (4, 16), (0.9, 4), (0.6, 1.3))
        scene = replace(scene, eye_height=rng.uniform(0.5, 1.3), texture_size=0.6, focus=1.6, min_median_depth=0.6)
    return replace(scene, parts=scene.parts + parts, pitch=rng.uniform(0, 0.35) * (1 if kind < 2 else -1))


SINGLE_VIEWS: list[Layout] = [room, portrait, street, still_life, room, portrait, animal, room, product, portrait]
SINGLE_VIEWS += [street, room, landscape, portrait, room, still_life, street, animal, portrait, room, seen_through]
"""Taken in turn, and so ordered that a short run is varied too."""
KINDS = {layout.__name__: layout for layout in SINGLE_VIEWS}
PAIRS: list[Layout] = [room, street, hallway, still_life, room, seen_through, portrait, hallway, street, landscape]
"""Stereo matching also has to learn bare walls."""
