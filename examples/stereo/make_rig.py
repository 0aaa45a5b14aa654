"""Render what a made-up stereo rig sees: pairs of a chessboard to calibrate it with, and a room to measure.

    python examples/stereo/make_rig.py rig

The cameras stand 100 mm apart, are a little askew and have distorting lenses. The board has 9x6 inner corners and
30 mm squares. In the room, the picture in the middle is 1.2 m away and the wall 3 m.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

SIZE, SQUARE, BASELINE = (640, 400), 0.03, 0.1
LENSES = {"pinhole": (520, [-0.22, 0.06, 0.001, -0.001, 0]), "fisheye": (270, [0.03, -0.01, 0, 0])}


@dataclass
class Plane:
    """A flat picture, `width` meters wide, whose center is at `place` in the left camera's frame."""

    texture: np.ndarray
    width: float
    place: Sequence[float]
    turn: Sequence[float] = (0, 0, 0)


class Rig:
    def __init__(self, lens: str = "pinhole") -> None:
        focal_length, distortion = LENSES[lens]
        undistort = cv2.fisheye.undistortPoints if lens == "fisheye" else cv2.undistortPoints
        pixels = np.mgrid[: SIZE[1], : SIZE[0]][::-1].reshape(2, -1).T.astype(np.float64)[:, None]
        self.cameras = []
        for x, turn, cx, cy in ((0, (0, 0, 0), 316, 203), (BASELINE, (0.015, -0.01, 0.01), 325, 196)):
            matrix = np.array([[focal_length, 0, cx], [0, focal_length, cy], [0, 0, 1]], float)
            rays = cv2.convertPointsToHomogeneous(undistort(pixels, matrix, np.array(distortion, float)))
            rays = rays.reshape(*SIZE[::-1], 3) @ cv2.Rodrigues(np.array(turn, float))[0].T
            self.cameras.append((np.array([x, 0, 0]), rays.astype(np.float32)))

    def photograph(self, planes: Sequence[Plane]) -> Iterator[Image.Image]:
        """The left and the right view. Later planes hide earlier ones."""
        for origin, rays in self.cameras:
            photo = np.full((*SIZE[::-1], 3), 128, np.uint8)
            for plane in planes:
                axes = cv2.Rodrigues(np.array(plane.turn, float))[0].astype(np.float32)
                start, along = ((origin - plane.place) @ axes).astype(np.float32), rays @ axes
                distance = -start[2] / along[..., 2:]
                height, width = plane.texture.shape[:2]
                hits = (start[:2] + distance * along[..., :2]) * (width / plane.width) + np.array(
                    [width, height], np.float32
                ) / 2
                hits = np.where(distance > 0, hits - 0.5, -9).clip(-9, 9999)
                cv2.remap(plane.texture, hits, None, cv2.INTER_LINEAR, photo, cv2.BORDER_TRANSPARENT)
            yield Image.fromarray(cv2.GaussianBlur(photo, (0, 0), 0.6))


def chessboard() -> np.ndarray:
    """10x7 squares, with a white margin of one square."""
    squares = np.pad(np.indices((7, 10)).sum(0) % 2, 1, constant_values=1)
    return np.kron(squares * 215 + 20, np.ones((32, 32))).astype(np.uint8)


def held_boards(pattern: np.ndarray, count: int, lens: str = "pinhole") -> Iterator[Plane]:
    """A pattern that is 12 squares wide with its margin, in many places and at many tilts."""
    texture, random = np.dstack([cv2.GaussianBlur(pattern, (0, 0), 1)] * 3), np.random.default_rng(0)
    distance, spread = (0.33, 1.1) if lens == "fisheye" else (0.55, 1.45)
    for angle in np.linspace(0, 2 * np.pi, count, endpoint=False):
        place = (
            BASELINE / 2 + 0.12 * spread * np.cos(angle),
            0.08 * spread * np.sin(angle),
            distance * random.uniform(1, 1.1),
        )
        yield Plane(texture, 12 * SQUARE, place, (random.uniform(-1, 1, 3) * (0.45, 0.45, 0.15)).tolist())


def room() -> list[Plane]:
    examples = Path(__file__).parents[1]
    wall, picture = (
        Image.open(examples / name).convert("RGB") for name in ("stereo/motorcycle_left.jpg", "astronaut.jpg")
    )
    floor = cv2.resize(np.random.default_rng(0).integers(70, 190, (150, 150), np.uint8), (600, 600))
    return [
        Plane(np.dstack([floor] * 3), 6, (0, 0.7, 3), (np.pi / 2, 0, 0)),
        Plane(np.asarray(wall), 4.6, (0, -0.85, 3)),
        Plane(np.asarray(picture.resize((256, 256))), 0.5, (0, 0, 1.2)),
    ]


def write_pair(rig: Rig, planes: Sequence[Plane], folder: Path, name: str) -> None:
    for side, photo in zip(("left", "right"), rig.photograph(planes), strict=True):
        (folder / side).mkdir(parents=True, exist_ok=True)
        photo.save(folder / side / f"{name}.png", compress_level=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder, rig = parser.parse_args().folder, Rig()
    for number, board in enumerate(held_boards(chessboard(), 12)):
        write_pair(rig, [board], folder / "board", f"{number:02}")
    write_pair(rig, room(), folder / "scene", "room")
    print(f"Wrote board/left, board/right, scene/left and scene/right to {folder}")


if __name__ == "__main__":
    main()
