"""Plants with their stems, leaves and twigs. Sizes are as in `shapes`."""

import numpy as np
from numpy.random import Generator

from .shapes import Part, leaves_at, place, solid, vessel
from .strands import UP, blades, normalized, rods, tubes

_LEVEL = np.array([1, 1, 0])
_GOLDEN_ANGLE = 2.4


def _flowers(rng: Generator, tips: np.ndarray) -> list[Part]:
    color, count, size = f"paint{rng.integers(4)}", rng.integers(5, 24), rng.uniform(0.06, 0.17)
    bases, bearings = np.zeros((count, 3)), np.arange(count) * _GOLDEN_ANGLE
    parts = []
    for tip in tips:
        rises = rng.normal(0.35, 0.25, count)
        petals = blades(rng, bases, bearings, rises, length=size, width=0.24, droop=0.25, material=color)
        yaw, tilt = rng.uniform(0, 7), rng.uniform(0, 1.5)
        parts += [petals.moved(1, tip, yaw, tilt), solid("ball", size / 2, tip, "bark")]
    return parts


def plant(rng: Generator) -> list[Part]:
    count, green = rng.integers(1, 10), f"foliage{rng.integers(2)}"
    along = np.linspace(0, 1, 8)[:, None]
    leans, heights = rng.normal(0, 0.25, (count, 1, 3)) * _LEVEL, rng.uniform(0.5, 1, (count, 1, 1))
    stems = along**1.6 * leans + along * heights * UP

    leaf_count = rng.integers(3, 14) * count
    leaves = blades(
        rng,
        bases=stems[rng.integers(count, size=leaf_count), rng.integers(1, len(along), leaf_count)],
        bearings=rng.uniform(0, 7, leaf_count),
        rises=rng.normal(0.4, 0.5, leaf_count),
        length=rng.uniform(0.12, 0.42),
        width=rng.uniform(0.06, 0.38),
        droop=rng.uniform(0, 0.8),
        material=green,
    )
    flowers = _flowers(rng, stems[:, -1]) if rng.random() < 0.55 else []
    return [tubes(stems, rng.uniform(0.004, 0.012), green), leaves, *flowers]


def potted_plant(rng: Generator) -> list[Part]:
    return place(vessel(rng), 0.35, 0) + place(plant(rng), 0.9, (0, 0, 0.2))


def grass(rng: Generator) -> list[Part]:
    count = rng.integers(15, 120)
    tuft = blades(
        rng,
        bases=rng.normal(0, rng.uniform(0.02, 0.3), (count, 3)) * _LEVEL,
        bearings=rng.uniform(0, 7, count),
        rises=rng.normal(1.3, 0.2, count),
        length=1,
        width=rng.uniform(0.01, 0.05),
        droop=rng.uniform(0.1, 0.6),
        material="foliage0",
    )
    return [tuft]


def branching_tree(rng: Generator) -> list[Part]:
    """A bare tree, or one whose leaves leave gaps."""
    tips, headings = np.zeros((1, 3)), UP[None].astype(float)
    length, radius = 0.33, rng.uniform(0.015, 0.035)
    parts = []
    for level in range(rng.integers(4, 7)):
        ends = tips + headings * length * rng.uniform(0.7, 1.2, (len(tips), 1))
        parts.append(rods(tips, ends, (radius, 0.7 * radius), "bark"))
        forks = 3 if level < 4 else 2
        tips = ends.repeat(forks, 0)
        headings = normalized(headings.repeat(forks, 0) + rng.normal(0, 0.55, tips.shape) + 0.15 * UP)
        length, radius = 0.72 * length, 0.66 * radius
    if rng.random() < 0.65:
        count = rng.integers(300, 2500)
        centers = tips[rng.integers(len(tips), size=count)] + rng.normal(0, 0.03, (count, 3))
        parts.append(leaves_at(rng, centers, rng.uniform(0.008, 0.02), f"foliage{rng.integers(2)}"))
    return parts
