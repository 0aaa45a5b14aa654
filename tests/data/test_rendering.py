import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from apdepth.data import load_depth_dataset
from apdepth.data.rendering.export import export_scenes
from apdepth.data.rendering.renderer import render
from apdepth.data.rendering.scenes import SCENES, Scene
from apdepth.data.rendering.shapes import solid

PHOTOS = [np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)]


def test_depth_is_measured_along_the_axis():
    wall = Scene([solid("box", (2, 2, 2), (0, 5, 1), "wall")], 1, 0, 90, max_depth=50, texture_size=1, outdoor=True)
    depth = render(np.random.default_rng(0), wall, (96, 128), PHOTOS).depth
    assert_allclose(depth[np.isfinite(depth)], 4, rtol=1e-5)
    assert np.isfinite(depth).sum() == pytest.approx(32 * 32, rel=0.05)


@pytest.mark.parametrize("kind", SCENES)
def test_a_seed_repeats_its_scene(kind):
    first, again, other = (
        render(rng, SCENES[kind](rng), (48, 64), PHOTOS) for rng in map(np.random.default_rng, (1, 1, 2))
    )
    assert_array_equal(first.image, again.image)
    assert_array_equal(first.depth, again.depth)
    assert (first.image != other.image).mean() > 0.5
    assert (first.depth > 0).all()


def test_exported_scenes_load_with_their_sky(tmp_path):
    export_scenes(tmp_path, count=3, seed=0, photos=PHOTOS)
    _, street, room = load_depth_dataset(tmp_path)
    assert street["far"].any()
    assert (street["far"] ^ street["valid"]).all()
    assert room["valid"].all()
    assert 1 < np.median(room["depth"]) < 10
