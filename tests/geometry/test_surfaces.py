import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plyfile import PlyData
from pygltflib import GLTF2

from apdepth import Intrinsics, unproject, write_surface
from datasets_scripts.rendering.renderer import render
from datasets_scripts.rendering.scenes import Scene
from datasets_scripts.rendering.shapes import solid

CAMERA = Intrinsics(100, 100, 19.5, 14.5)


def read_ply(path):
    ply = PlyData.read(path)
    faces = np.stack(ply["face"]["vertex_indices"]) if "face" in ply else None
    return np.stack([ply["vertex"][axis] for axis in "xyz"], 1), faces, " ".join(ply.comments)


def read_glb(path):
    glb = GLTF2.load(path)

    def array(index, dtype):
        view = glb.bufferViews[glb.accessors[index].bufferView]
        return np.frombuffer(glb.binary_blob()[view.byteOffset :][: view.byteLength], dtype).reshape(-1, 3)

    (primitive,) = glb.meshes[0].primitives
    assert (primitive.attributes.COLOR_0 is None) != (primitive.attributes.TEXCOORD_0 is None)
    faces = None if primitive.indices is None else array(primitive.indices, np.uint32)
    return array(primitive.attributes.POSITION, np.float32), faces, glb.scenes[0].extras["depth"]


@pytest.mark.parametrize("mesh", [False, True])
@pytest.mark.parametrize(("suffix", "read"), [(".ply", read_ply), (".glb", read_glb)])
def test_the_walls_of_a_corner_meet_at_a_right_angle(tmp_path, suffix, read, mesh):
    room = Scene([solid("box", (6, 6, 40), (0, 0, 0), "wall", yaw=np.pi / 4)], 1, -0.2, 70, 30, 1, outdoor=False)
    photo = render(np.random.default_rng(0), room, (48, 64), [np.zeros((32, 32, 3), np.uint8)])
    surface = unproject(photo.depth, photo.image, Intrinsics.from_field_of_view(70, (48, 64)))
    write_surface(tmp_path / f"room{suffix}", surface, mesh, note="meters")

    vertices, faces, note = read(tmp_path / f"room{suffix}")
    walls = (vertices[side * vertices[:, 0] > 0.4] for side in (-1, 1))
    first, second = (np.linalg.svd(wall - wall.mean(0), full_matrices=False).Vh[2] for wall in walls)
    assert np.degrees(np.arccos(first @ second)) == pytest.approx(90, abs=0.1)
    assert "meters" in note
    assert (faces is not None) == mesh
    if mesh:
        a, b, c = vertices[faces].transpose(1, 0, 2)
        assert (np.sum(np.cross(b - a, c - a) * a, 1) < 0).all()  # Every face is turned to the camera.


def test_flying_and_unknown_pixels_are_left_out():
    depth = np.full((30, 40), 2.0)
    depth[:, 20], depth[:, 21:], depth[3, 3], depth[5, 5] = 3, 4, 0, np.nan
    surface = unproject(depth, np.zeros((30, 40, 3), np.uint8), CAMERA)
    assert set(surface.vertices[:, 2]) == {-2, -4}
    assert len(surface.vertices) == 30 * 37 - 2
    assert np.ptp(surface.vertices[surface.faces, 2], axis=1).max() == 0


def test_axes_and_colors(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (30, 40, 3), dtype=np.uint8)
    write_surface(tmp_path / "wall.PLY", unproject(np.full((30, 40), 2.0), image, CAMERA))
    vertex = PlyData.read(tmp_path / "wall.PLY")["vertex"]
    assert_allclose([vertex[axis][0] for axis in "xyz"], [-0.39, 0.29, -2], rtol=1e-6)
    assert_array_equal(np.stack([vertex[band] for band in ("red", "green", "blue")], 1), image.reshape(-1, 3))
