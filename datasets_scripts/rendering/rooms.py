"""Lived-in rooms. Things along a wall are laid out as if it were the one that a camera with no yaw faces."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from .catalog import Thing, pick
from .scenes import Scene, any_field_of_view
from .shapes import Part, any_material, boxes, lump, place, rounded_box, solid, waves
from .strands import sheets, upright

SMALL_THINGS = "^(Kitchen|Office|Living room|Bedroom|Bathroom|Lights|Misc.*)/(?!.*(plug|switch|socket|ceiling|wall))"
_CHAIR = "(Living room|Office)/(oak |plastic |osaka )?chair"
_TABLE = "(Living room|Office)/(black |glass |oak |round |wooden.*|folding )?table"
_ODDS = (
    "plant$|yucca|/lamp|cardboard|trash|dustbin|backpack|suitcase|basket$|radiator|stool|speaker|guitar|chair$|crate"
)


@dataclass(frozen=True)
class _Kind:
    sides: tuple[float, float]
    along_walls: tuple[str, ...]
    """The first is placed first, and the rest in any order."""
    middle: str = ""
    on_top: str = SMALL_THINGS


_BEDROOM = _Kind((3, 5.2), ("/(iron |child |bunk )?bed$", "bedside", "bedside", "wardrobe", "dresser|chest$", "/desk$"))
_LIVING_ROOM = _Kind(
    (3.5, 7),
    ("room/.*(sofa|couch)", "room/.*(sofa|couch)", "armchair", "tv stand|dresser|television", "bookcase|piano$|firepl"),
    "coffee table",
)
_KITCHEN = _Kind((2.7, 5), ("fridge|refrigerator", "large stove|washing|high cabinet"), _TABLE, "Kitchen/")
_DINING_ROOM = _Kind((3.5, 6.5), ("dresser|cupboard", "bookcase", _CHAIR), _TABLE, "Kitchen/")
_OFFICE = _Kind((2.8, 6), ("/(wooden )?desk$",) * 3 + ("filing", "bookcase", "white board|cooler"), _TABLE)
_BATHROOM = _Kind((2, 3.3), ("toilets", "washbasin|vanity", "/bath$|stall", "towel rack|Bathroom/rad"), "", "Bathroom/")
_HALL = _Kind((6, 12), ("bookcase|shelves$", "sofa", "white board", "/desk$"), _TABLE)
_KINDS = [_BEDROOM] * 4 + [_LIVING_ROOM] * 3 + [_KITCHEN] * 3 + [_DINING_ROOM, _OFFICE, _OFFICE, _BATHROOM, _HALL]


def _bookcase(rng: Generator) -> Thing:
    width, height, material = rng.uniform(0.6, 1.8), rng.uniform(0.9, 2.1), any_material(rng)
    levels = np.linspace(0.05, height, round(height / 0.35) + 1)
    parts = [
        boxes((0.02, 0.3, height), upright([-width / 2, width / 2], height / 2), material),
        boxes((width, 0.3, 0.025), upright(0, levels), material),
    ]
    x, z = (grid.ravel() for grid in np.meshgrid(np.arange(0.04 - width / 2, width / 2 - 0.03, 0.035), levels[:-1]))
    spots = upright(x, z)[waves(rng, upright(x, 5 * z), 5) > rng.uniform(-1.5, 0)]
    sizes = rng.uniform((0.025, 0.15, 0.17), (0.035, 0.26, 0.28), spots.shape)
    tints = (rng.uniform(0.1, 0.9, (len(spots), 1)) + rng.normal(0, 0.14, spots.shape)).clip(0.05, 1)
    parts.append(boxes(sizes, spots + sizes * (0, 0, 0.5), "plain", tints))
    return Thing(parts, np.array([width, 0.3, height]), 0, height)


def _shelf(rng: Generator, things: str) -> Thing:
    """Boards on a wall, with things on them."""
    width, levels = rng.uniform(0.6, 1.8), 0.4 * np.arange(rng.integers(1, 4))
    parts = [boxes((width, 0.28, 0.025), upright(0, levels), rng.choice(["wood", "trim"]))]
    for level in levels:
        for x in np.arange(0.15 - width / 2, width / 2 - 0.1, 0.3):
            parts += place(_odd_thing(rng, things, 0.3), 1, (x, 0, level), rng.normal(0, 0.3))
    return Thing(parts, np.array([width, 0.28, levels[-1] + 0.3]), rng.uniform(1, 1.5), 0)


def _odd_thing(rng: Generator, pattern: str, largest: float) -> list[Part]:
    """A household thing, or else a cushion, a heap of cloth, a box or a pile of papers."""
    size, material, kind = largest * rng.uniform((0.5, 0.4, 0.15), (1, 1, 0.8)), any_material(rng), rng.integers(8)
    center = size * (0, 0, 0.45)
    if kind == 0:
        return [rounded_box(size, center, material)]
    if kind == 1:
        return [lump(rng, size, center, material, 0.18)]
    if kind == 2:
        return [solid("box", size, center, material)]
    if kind == 3:
        heights = np.arange(0, size[2] / 2, 0.02)
        return [solid("box", (0.21, 0.28, 0.018), (0, 0, z), any_material(rng), rng.normal(0, 0.25)) for z in heights]
    return pick(rng, pattern, 0.09, largest).parts


def _flat_image(left: float, right: float, bottom: float, top: float, y: float, material: str) -> Part:
    corners = upright([left, right, right, left], [top, top, bottom, bottom], y)
    return Part(
        corners, np.array([(0, 1, 2), (0, 2, 3)]), material, uv=0.99 * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    )


def _picture(rng: Generator) -> Thing:
    width, margin = rng.uniform(0.2, 1.1), rng.uniform(0.005, 0.05)
    height = width * rng.uniform(0.7, 1.3)
    photo = _flat_image(
        margin - width / 2, width / 2 - margin, margin, height - margin, -0.012, f"picture{rng.integers(6)}"
    )
    frame = solid("box", (width, 0.02, height), (0, 0, height / 2), rng.choice(["dark", "wood", "trim"]))
    return Thing([photo, frame], np.array([width, 0.02, height]), rng.uniform(1.3, 1.8) - height / 2, 0)


def _curtain(rng: Generator, left: float, right: float, bottom: float, top: float) -> Part:
    x, z = np.meshgrid(np.arange(left, right, 0.018), np.linspace(bottom, top, 6))
    folds = 0.02 * waves(rng, upright(x, 0.03 * z).reshape(-1, 3), 30).reshape(x.shape)
    return sheets(upright(x, z, folds - 0.1)[None], "fabric0")


def _window(rng: Generator, left: float, right: float, sill: float, top: float) -> list[Part]:
    width, x, z, bar = right - left, (left + right) / 2, (sill + top) / 2, rng.uniform(0.03, 0.07)
    # The pane is a surface, as a depth camera sees it. Daylight makes it far brighter than the room.
    pane = replace(_flat_image(left, right, sill, top, 0.11, "view"), tint=np.full(3, rng.uniform(1, 4)))
    parts = [
        pane,
        boxes((bar, 0.05, top - sill), upright(np.linspace(left, right, rng.integers(2, 5)), z, 0.1), "trim"),
        boxes((width, 0.04, bar), upright(x, np.linspace(sill, top, rng.integers(2, 5)), 0.1), "trim"),
        solid("box", (width + 0.1, 0.2, 0.03), (x, 0.04, sill), "trim"),
    ]
    if rng.random() < 0.35:
        slats = np.arange(rng.uniform(sill - 0.4, z), top, 0.05)
        parts.append(boxes((width, 0.015, rng.uniform(0.025, 0.048)), upright(x, slats[slats > sill], 0.04), "trim"))
    if rng.random() < 0.55:
        drawn, hem = rng.uniform(0.1, 0.5) * width, rng.choice([0.05, max(sill - 0.15, 0.05)])
        parts += [
            _curtain(rng, a, b, hem, top + 0.1) for a, b in ((left - 0.2, left + drawn), (right - drawn, right + 0.2))
        ]
    return parts


class _Room:
    def __init__(self, rng: Generator, kind: _Kind, size: np.ndarray) -> None:
        self.rng, self.kind, self.size = rng, kind, size
        self.parts: list[Part] = []
        self.taken: list[np.ndarray] = []
        self.lamp = rng.uniform((-0.3, -0.3, 0.75), (0.3, 0.3, 0.88)) * size
        self.walls = rng.choice(["plaster0", "tiles1" if kind is _BATHROOM else "wall"], 2, p=(0.75, 0.25))
        self.paint = rng.choice(["wood", "trim", "paint0"])

    def _span(self, wall: int) -> tuple[float, float]:
        """Half of a wall's length, and its distance from the room's middle."""
        return self.size[wall % 2] / 2, self.size[1 - wall % 2] / 2

    def _add(self, parts: list[Part], wall: int, at: tuple[float, ...], yaw: float = 0) -> None:
        self.parts += place(parts, 1, _turned(at, wall), wall * np.pi / 2 + yaw)

    def claim(self, wall: int, at: tuple[float, ...], size: np.ndarray) -> bool:
        """Reserve a box that stands at a spot, if it is free and inside the room."""
        box = np.sort([_turned(at + size * corner, wall) for corner in ((-0.49, -0.49, 0), (0.49, 0.49, 1))], 0)
        is_taken = any((box[0] < other[1]).all() and (other[0] < box[1]).all() for other in self.taken)
        if is_taken or (np.abs(box[:, :2]) > self.size[:2] / 2).any():
            return False
        self.taken.append(box)
        return True

    def build_wall(self, wall: int, opening: str) -> None:
        rng, (half, distance), height = self.rng, self._span(wall), self.size[2]
        width = min(rng.uniform(0.8, 2.4), half) if opening == "window" or rng.random() < 0.2 else 0.9
        left = rng.uniform(0.15 - half, half - width - 0.15) if half > 0.65 else -width / 2
        right, sill, top = (
            left + width,
            *{"window": (rng.uniform(0.5, 1.1), 2.15), "door": (0, 2.05)}.get(opening, (1, 1)),
        )
        spans = [(-half - 0.2, left, 0, height), (right, half + 0.2, 0, height), (left, right, top, height)]
        x0, x1, z0, z1 = np.array(spans + [(left, right, 0, sill)] * (sill > 0)).T
        parts = [
            boxes(
                upright(x1 - x0, z1 - z0, 0.16), upright((x0 + x1) / 2, (z0 + z1) / 2, 0.08), self.walls[int(wall == 1)]
            ),
            boxes(upright(x1 - x0, 0.1, 0.03)[z0 == 0], upright((x0 + x1) / 2, 0.05)[z0 == 0], "trim"),
        ]
        if opening == "window":
            parts += _window(rng, left, right, sill, top)
            if rng.random() < 0.4:
                self.lamp = _turned((left + width / 2, distance - 0.4, 1.8), wall)
        elif opening == "door" and width < 1 and rng.random() < 0.55:
            door = pick(rng, "windows/(exterior )?door$")
            parts += place(door.parts, (1, 1, 2.1) / door.size * (1, 0.14, 1), (left + 0.45, 0.05, 0))
        elif opening == "door":  # It stands open, and shows the next room.
            depth = rng.uniform(1.2, 4.5)
            sizes = [(2 * half, 0.1, height), (0.1, depth, height), (0.1, depth, height)]
            parts.append(boxes(sizes, upright([0, -half, half], height / 2, [depth, depth / 2, depth / 2]), "plaster2"))
            parts.append(boxes((2 * half, depth, 0.1), upright(0, [-0.052, height + 0.052], depth / 2), "floor"))
            for _ in range(2):
                thing = pick(rng, f"^(?!Exterior).*({_ODDS}|dresser|bookcase|sofa)", 0.5, 2.1)
                parts += place(thing.parts, 1, (rng.uniform(-half, half), depth - thing.size[1] / 2, 0))
            parts.append(boxes((0.08, 0.2, 2.1), upright([left, right], 1.05, 0.08), "trim"))
            parts.append(solid("box", (width + 0.1, 0.21, 0.08), (left + width / 2, 0.08, 2.08), "trim"))
        if opening:
            self.claim(wall, (left + width / 2, distance - 0.15, sill), np.array([width, 0.3, top - sill]))
        self._add(parts, wall, (0, distance, 0))

    def _clutter(self, size: np.ndarray, top: float, count: int) -> list[Part]:
        parts = []
        for x in self.rng.permutation(np.arange(0.17 - size[0] / 2, size[0] / 2 - 0.1, 0.24))[:count]:
            thing = _odd_thing(self.rng, self.kind.on_top, 0.45)
            parts += place(thing, 1, (x, self.rng.uniform(-0.3, 0.3) * size[1], top), self.rng.normal(0, 0.6))
        return parts

    def against_a_wall(self, thing: Thing, pattern: str = "") -> None:
        rng = self.rng
        for _ in range(10):
            wall = rng.choice([0, 0, 1, 3])
            half, distance = self._span(wall)
            x = (half - thing.size[0] / 2) * np.clip(rng.uniform(-1.3, 1.3), -1, 1)
            if self.claim(wall, at := (x, distance - thing.size[1] / 2 - 0.01, thing.elevation), thing.size):
                break
        else:
            return
        parts = list(thing.parts)
        if "desk" in pattern or "tv" in pattern:
            screen = pick(rng, "imac|laptop|ibook" if "desk" in pattern else "/tv( 16:9)?$")
            parts += place(screen.parts, 1, (0, 0.05, thing.top), rng.normal(0, 0.15))
        if "desk" in pattern:
            parts += place(
                pick(rng, "Office/(arm)?chair").parts, 1, (0, -thing.size[1] / 2 - 0.2, 0), rng.normal(3, 0.5)
            )
        if any(name in pattern for name in ("desk", "bedside", "dresser", "filing", "bed$", "sofa")):
            parts += self._clutter(thing.size, thing.top, int(rng.integers(1, 8)))
        self._add(parts, wall, at)

    def anywhere(self, thing: Thing) -> None:
        for _ in range(5):
            wall, at = int(self.rng.integers(4)), (*self.rng.uniform(-0.4, 0.4, 2) * self.size[:2], 0)
            if self.claim(wall, at, thing.size):
                self._add(thing.parts, wall, at, self.rng.normal(0, 0.25))
                return

    def counter(self, wall: int) -> None:
        rng, (half, distance), paint = self.rng, self._span(wall), self.paint
        for x in np.arange(0.3 - half, half - 0.3, 0.6):
            if self.claim(wall, (x, distance - 0.31, 0), np.array([0.6, 0.6, 0.9])):
                parts = [
                    *_cabinet(0.56, 0.1, 0.86, paint),
                    solid("box", (0.6, 0.62, 0.04), (0, -0.31, 0.88), "object0"),
                ]
                parts += place(self._clutter(np.array([0.6, 0.4]), 0.9, int(rng.integers(3))), 1, (0, -0.25, 0))
                if rng.random() < 0.2:
                    unit = pick(rng, "Kitchen/(sink|drawers cab|large stove|clothes wash)")
                    parts = place(unit.parts, (0.6 / unit.size[0], 1, 1), (0, -unit.size[1] / 2, 0))
                self._add(parts, wall, (x, distance, 0))
            if self.claim(wall, (x, distance - 0.17, 1.42), np.array([0.6, 0.32, 0.75])):
                self._add(_cabinet(0.32, 1.42, 2.17, paint), wall, (x, distance, 0))

    def in_the_middle(self, table: Thing, chair: list[Part]) -> None:
        rng = self.rng
        for _ in range(8):
            wall, at = int(rng.integers(2)), (*rng.uniform(-0.3, 0.3, 2) * self.size[:2], 0)
            if self.claim(wall, at, table.size + np.array([0.2, 0.7 if chair else 0.2, 0])):
                parts = table.parts + self._clutter(table.size, table.top, int(rng.integers(1, 8)))
                for x in np.linspace(-0.5, 0.5, 2 * round(table.size[0] / 0.75) + 1)[1::2] * table.size[0]:
                    for side in (-1, 1):
                        spot = (x, side * (table.size[1] / 2 + rng.uniform(-0.05, 0.25)), 0)
                        parts += place(chair, 1, spot, np.pi * (side < 0) + rng.normal(0, 0.2))
                self._add(parts, wall, at)
                return

    def furnish(self) -> None:
        rng, kind = self.rng, self.kind
        for wall in (0, rng.choice([1, 3])) if kind is _KITCHEN else ():
            self.against_a_wall(pick(rng, kind.along_walls[min(wall, 1)]))
            self.counter(wall)
        for pattern in () if kind is _KITCHEN else (kind.along_walls[0], *rng.permutation(kind.along_walls[1:])):
            self.against_a_wall(pick(rng, pattern), pattern)
        if kind.middle:
            table, chair = pick(rng, kind.middle, 0.8), pick(rng, _CHAIR).parts if kind.middle == _TABLE else []
            for _ in range(rng.integers(3, 9) if kind is _HALL else 1):
                self.in_the_middle(table, chair)
        for _ in range(rng.integers(3)):
            self.against_a_wall(_shelf(rng, kind.on_top))
        if kind not in (_KITCHEN, _BATHROOM):
            for _ in range(rng.integers(3)):
                self.anywhere(pick(rng, "room/.*(sofa|couch|armchair)|Office/.*chair|coffee table", 0.5, 2.4))
            for _ in range(rng.integers(3)):
                self.against_a_wall(_bookcase(rng))
            if rng.random() < 0.4:
                self.parts.append(solid("box", (*rng.uniform(0.3, 0.6, 2) * self.size[:2], 0.02), 0, "fabric1"))
        for _ in range(rng.integers(4, 10)):
            self.against_a_wall(pick(rng, f"^(?!Exterior).*({_ODDS})", 0.3, 1.9))
        for _ in range(rng.integers(6)):
            self.anywhere(Thing(_odd_thing(rng, kind.on_top, 0.55), np.full(3, 0.4), 0, 0))
        for _ in range(rng.integers(1, 9)):
            self.against_a_wall(_picture(rng))
        light = pick(rng, "Lights/(ceiling|fluorescent light|hanging)|ceiling fan")
        self._add(light.parts, 0, (0, 0.1 * self.size[1], self.size[2] - light.size[2]))


def _turned(point: tuple[float, ...] | np.ndarray, wall: int) -> np.ndarray:
    spot = complex(point[0], point[1]) * 1j ** int(wall)
    return np.array([spot.real, spot.imag, point[2]])


def _cabinet(depth: float, bottom: float, top: float, paint: str) -> list[Part]:
    z, height = (bottom + top) / 2, top - bottom
    return [
        solid("box", (0.6, depth - 0.02, height), (0, 0.01 - depth / 2, z), paint),
        boxes((0.285, 0.02, height - 0.03), upright([-0.15, 0.15], z, -depth), paint),
        boxes(
            (0.012, 0.04, 0.1), upright([-0.04, 0.04], np.clip(1.2, bottom + 0.12, top - 0.12), -depth - 0.02), "dark"
        ),
    ]


def room(rng: Generator, clearance: float = 0.9) -> Scene:
    """A view from near the back wall. Nothing stands within `clearance` meters ahead of the camera."""
    kind = _KINDS[rng.integers(len(_KINDS))]
    width, length = rng.uniform(*kind.sides, 2).clip(clearance + 1.2)
    if rng.random() < 0.05:  # A corridor.
        kind, width, length = _Kind((0, 0), ("radiator",)), rng.uniform(1.4, 2.4), rng.uniform(6, 16)
    size = np.array([width, length, rng.uniform(2.4, 2.8) + rng.random() * (kind is _HALL)])
    plan = _Room(rng, kind, size)
    position = rng.uniform((-1, -1), (1, -0.35)) * (size[:2] / 2 - 0.3)
    ahead = np.array([rng.uniform(-0.6, 0.6) * width / max(clearance, 1), length / 2]) - position
    ahead /= np.linalg.norm(ahead)
    for distance in np.arange(0, clearance + 0.1, 0.3):
        spot = np.array([*position + distance * ahead, 0])
        plan.taken.append(spot + np.array([(-0.3, -0.3, 0), (0.3, 0.3, 3)]))

    for wall, opening in enumerate(rng.permutation(["window", "door", rng.choice(["window", "door", ""]), ""])):
        plan.build_wall(wall, opening)
    plan.furnish()
    slab = (width + 0.32, length + 0.32, 0.1)
    floor = rng.choice(["tiles", "floor"] if kind in (_KITCHEN, _BATHROOM) else ["wood", "wood", "floor", "carpet"])
    parts = [*plan.parts, solid("box", slab, (0, 0, -0.05), floor), solid("box", slab, (0, 0, size[2] + 0.05), "trim")]
    field_of_view = max(any_field_of_view(rng), rng.uniform(20, 60))  # A long lens would mostly show a bare wall.
    return Scene(
        parts,
        eye_height=rng.uniform(1, 1.7),
        pitch=rng.normal(-0.22, 0.12) * min(field_of_view / 60, 1),
        field_of_view=field_of_view,
        max_depth=150,
        texture_size=1,
        outdoor=False,
        yaw=np.arctan2(-ahead[0], ahead[1]),
        position=tuple(position),
        lamp=tuple(plan.lamp),
        min_median_depth=1.5,
        style="photo",
    )
