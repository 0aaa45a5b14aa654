"""The settings of `scenes`, filled with thin, open and finely shaped things, and the mixes that are rendered."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from . import shapes
from .figures import figure
from .furnishings import curtain, door, gadget, keys, shelves, sofa
from .lattices import bicycle, cables, cage, fence, stairs, truss
from .plants import branching_tree, grass, plant, potted_plant
from .scenes import Scene, Shape, landscape, portrait, room, scatter, street, tabletop
from .shapes import Part, furniture, place, solid, vessel

Layout = Callable[[Generator], Scene]

# Whatever is listed twice is drawn twice as often.
_SMALL_THINGS = [plant, potted_plant, potted_plant, cage, cables, keys, gadget, gadget, vessel, vessel, vessel]
_SMALL_THINGS += [shapes.crate, shapes.rock, shapes.animal, curtain, figure]
_INDOOR_THINGS = [shelves, shelves, sofa, sofa, potted_plant, fence, stairs, cage, gadget, curtain, bicycle]
_INDOOR_THINGS += [furniture, furniture, figure]
_OUTDOOR_THINGS = [fence, fence, bicycle, branching_tree, branching_tree, plant, grass, stairs, cage, figure, figure]
_OUTDOOR_THINGS += [shapes.mast, shapes.animal, furniture]
_THICKETS: list[list[Shape]] = [[plant, plant, grass], [plant]]
_SCREENS: list[list[Shape]] = [[fence], [fence, plant], [bicycle], [cage], [branching_tree, plant]]


def _any(rng: Generator, *layouts: Layout) -> Scene:
    return layouts[rng.integers(len(layouts))](rng)


def _with(scene: Scene, parts: list[Part], **changes: Any) -> Scene:
    return replace(scene, parts=scene.parts + parts, **changes)


def _veranda(rng: Generator) -> Scene:
    """A floor and a roof, with a view between pillars."""
    parts = [
        *place(fence(rng), (4, 1, 2), (0, 0, 0.8)),
        solid("box", (16, 0.2, 0.8), (0, 0, 0.4), "wall"),
        solid("box", (16, 12, 0.1), (0, -6, 0), "floor"),
        solid("box", (16, 3, 0.1), (0, -1.5, 2.85), "wall"),
    ]
    for x in np.arange(-7, 8, rng.uniform(2.2, 3.5)):
        parts.append(solid("box", (rng.uniform(0.4, 2), 0.2, 3), (x, 0, 1.5), "wall"))
    parts = place(parts, 1, (0, rng.uniform(3.5, 6), 0), rng.normal(0, 0.4))
    return _with(landscape(rng), parts, eye_height=1.4, pitch=rng.normal(-0.05, 0.08), texture_size=1)


def busy_room(rng: Generator) -> Scene:
    scene = _veranda(rng) if rng.random() < 0.3 else room(rng)
    return _with(scene, scatter(rng, _INDOOR_THINGS, (4, 12), (1.8, 5.5), (0.7, 1.8)))


def busy_table(rng: Generator) -> Scene:
    scene = tabletop(rng)
    assert scene.focus
    return _with(scene, scatter(rng, _SMALL_THINGS, (3, 22), (0.75 * scene.focus, scene.focus + 0.6), (0.05, 0.26)))


def busy_outdoors(rng: Generator) -> Scene:
    near = scatter(rng, _OUTDOOR_THINGS, (2, 12), (2.5, 16), (0.9, 2.2))
    far = scatter(rng, [branching_tree, truss], (0, 5), (9, 50), (4, 12))
    return _with(_any(rng, landscape, street), near + far, texture_size=rng.uniform(1, 3))


def structure(rng: Generator) -> Scene:
    """A large open structure against the sky, or a bridge from its deck."""
    scene, size = landscape(rng), rng.uniform(6, 14)
    if rng.random() < 0.3:
        bridge = place(truss(rng), size, (0, size, 0), np.pi / 2 + rng.normal(0, 0.1))
        return _with(scene, bridge, eye_height=bridge[0].vertices[:, 2].max() + 1.7, pitch=rng.uniform(0, 0.4))
    shape = (truss, truss, cage, branching_tree, fence)[rng.integers(5)]
    position = (rng.normal(0, 3), size * rng.uniform(1.3, 4), 0)
    return _with(scene, place(shape(rng), size, position, rng.normal(0, 0.6)), pitch=rng.uniform(0, 0.3))


def close_up(rng: Generator) -> Scene:
    """Thin things fill the view, before any background."""
    groups, counts = (_THICKETS, (8, 40)) if rng.random() < 2 / 7 else (_SCREENS, (2, 5))
    return _with(
        _any(rng, landscape, street, room),
        scatter(rng, groups[rng.integers(len(groups))], counts, (0.9, 4), (0.8, 1.3)),
        eye_height=rng.uniform(0.4, 1.4),
        pitch=rng.uniform(-0.4, 0.1),
        yaw=0,
        field_of_view=rng.uniform(35, 65),
        texture_size=0.5,
        focus=1.6,
    )


def people(rng: Generator) -> Scene:
    distance = np.exp(rng.uniform(-0.6, 1))
    subject = place(figure(rng), 1.7, (rng.normal(0, 0.1) * distance, distance, 0), rng.normal(0, 0.5))
    others = scatter(rng, [figure], (0, 4), (distance + 0.6, distance + 4), (1.5, 1.9))
    return _with(
        _any(rng, busy_room, room, landscape, street),
        subject + others,
        eye_height=rng.uniform(1.45, 1.7),
        pitch=-rng.uniform(0, 0.1) * distance,
        yaw=0,
        field_of_view=rng.uniform(35, 60),
        texture_size=0.6,
        focus=distance,
    )


def hallway(rng: Generator) -> Scene:
    """A narrow, sparsely furnished space, in which walls fill most of the view."""
    width, length, height = rng.uniform(1.2, 3.5), rng.uniform(2, 8), rng.uniform(2.4, 3.4)
    parts = [
        solid("box", (width, 2 * length, height + 0.1), (0, 0, height / 2), "wall"),
        solid("box", (width, 2 * length, 0.02), (0, 0, 0), "floor"),
        *place(door(rng), 2, (rng.uniform(-0.5, 0.5) * (width - 1), length, 0)),
    ]
    for wall in (-width / 2, width / 2):
        parts.append(solid("box", (0.04, 2 * length, rng.uniform(0.05, 0.3)), (wall, 0, 0), "paint0"))
        if rng.random() < 0.4:
            parts += place(door(rng), 2, (wall, rng.uniform(1, length), 0), np.pi / 2)
        if rng.random() < 0.3:
            pier = (rng.uniform(0.1, 0.5) * width, rng.uniform(0.2, 1.5), 2 * height)
            parts.append(solid("box", pier, (wall, rng.uniform(1.5, length), 0), "wall"))
        if rng.random() < 0.6:
            thing = _INDOOR_THINGS[rng.integers(len(_INDOOR_THINGS))](rng)
            position = (wall * rng.uniform(0.3, 0.9), rng.uniform(1.3, length), 0)
            parts += place(thing, rng.uniform(0.7, 1.4), position, rng.choice([0, np.pi / 2]))
    parts = place(parts, 1, (rng.uniform(-0.25, 0.25) * width, 0, 0))
    eye_height, pitch, yaw = rng.uniform(0.6, 1.7), rng.uniform(-0.4, 0.15), rng.normal(0, 0.25)
    return Scene(parts, eye_height, pitch, rng.uniform(55, 85), 30, 1, outdoor=False, yaw=yaw)


SINGLE_VIEWS: list[Layout] = [busy_room, busy_outdoors, busy_table, close_up, structure, people, street]
SINGLE_VIEWS += [busy_room, landscape, busy_table, close_up, busy_outdoors, portrait, busy_room]
"""Taken in turn, and so ordered that a short run is varied too."""
PAIRS: list[Layout] = [*SINGLE_VIEWS[:7], hallway, room, hallway, *SINGLE_VIEWS[7:], hallway, street, hallway]
"""Stereo matching also has to learn bare walls."""
