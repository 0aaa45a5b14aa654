import csv
import json
from zipfile import ZipFile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from apdepth.data import load_depth_dataset
from datasets_scripts.rendering import assets, catalog, export, layouts, people
from datasets_scripts.rendering.photos import Photos
from datasets_scripts.rendering.renderer import render
from datasets_scripts.rendering.scenes import Scene
from datasets_scripts.rendering.shapes import solid
from datasets_scripts.rendering.toys import TOY_SCENES

pytest.importorskip("embreex")
PHOTOS = [np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)]


def outdoors(*parts, **changes):
    return Scene(list(parts), 1, 0, 90, max_depth=150, texture_size=1, outdoor=True, **changes)


def test_depth_is_measured_along_the_axis():
    wall = outdoors(solid("box", (2, 2, 2), (0, 5, 1), "wall"))
    depth = render(np.random.default_rng(0), wall, (96, 128), PHOTOS).depth
    assert_allclose(depth[np.isfinite(depth)], 4, rtol=1e-5)
    assert np.isfinite(depth).sum() == pytest.approx(32 * 32, rel=0.05)


@pytest.mark.parametrize("layout", TOY_SCENES)
def test_a_seed_repeats_its_scene(layout):
    first, again = (render(rng, layout(rng), (48, 64), PHOTOS) for rng in map(np.random.default_rng, (1, 1)))
    assert_array_equal(first.image, again.image)
    assert_array_equal(first.depth, again.depth)
    assert (first.depth > 0).all()


def export_small(monkeypatch, folder, scenes):
    """Exports one sample, whose layout gives `scenes` in turn."""
    waiting = iter(scenes)
    monkeypatch.setattr(export, "TOY_SCENES", [lambda rng: next(waiting)])
    monkeypatch.setattr(export, "_USUAL_ASPECTS", [4 / 3])
    export.export_scenes(folder, count=1, seed=0, photos=PHOTOS, pixels=98 * 126)
    (row,) = load_depth_dataset(folder)
    return row


def test_stored_depth_keeps_the_sky_and_a_tenth_of_a_millimeter(monkeypatch, tmp_path):
    plates = [solid("box", (0.4, 0.2, 0.6), (x, y, 1), "wall") for x, y in ((-0.3, 0.6), (0.3, 0.6001))]
    row = export_small(monkeypatch, tmp_path, [outdoors(*plates)])
    assert row["far"].any() and (row["far"] ^ row["valid"]).all()
    assert_allclose(row["depth"][48, [24, 102]], (0.5, 0.5001), atol=1e-5)


def test_views_from_inside_an_object_or_of_nothing_are_drawn_again(monkeypatch, tmp_path):
    inside, empty = (outdoors(solid("box", 0.3, (0, y, 1), "object0")) for y in (0, -5))
    row = export_small(monkeypatch, tmp_path, [inside, empty, outdoors(solid("box", 4, (0, 6, 1), "dark"))])
    assert_allclose(row["depth"][row["valid"]], 4, rtol=1e-5)


def test_photos_come_from_plain_folders_and_from_datasets(monkeypatch, tmp_path):
    row = export_small(monkeypatch, tmp_path / "set", [outdoors(solid("box", 4, (0, 6, 1), "dark"))])
    (tmp_path / "plain").mkdir()
    with pytest.raises(ValueError, match="holds no images"):
        Photos([tmp_path / "plain"])
    Image.fromarray(PHOTOS[0]).save(tmp_path / "plain/photo.webp", lossless=True)
    plain, of_the_set = Photos([tmp_path / "plain", tmp_path / "set"])
    assert_array_equal(plain, PHOTOS[0])
    assert_array_equal(of_the_set, row["image"])


def test_stored_normals_are_in_the_cameras_axes(monkeypatch, tmp_path):
    floor, wall = solid("box", (20, 20, 2), (0, 0, -1), "floor"), solid("box", (2, 20, 3), (-4, 0, 1), "dark")
    export_small(monkeypatch, tmp_path, [outdoors(floor, wall, yaw=np.pi / 3)])
    row = json.loads((tmp_path / "metadata.jsonl").read_text())
    normals = np.array(Image.open(tmp_path / row["normals"])) / 127.5 - 1
    # The camera rolls by a degree or two.
    assert_allclose(normals[[97, 48, 0], 63], [(0, 1, 0), (0.5, 0, 0.87), (0, 0, 0)], atol=0.08)


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(assets, "CACHE", tmp_path / "new/cache")
    caches = catalog.library, catalog._matches, people.library
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def test_missing_furniture_names_its_package(monkeypatch, tmp_path, empty_cache):
    monkeypatch.setattr(catalog, "FOLDER", tmp_path)
    with pytest.raises(ValueError, match="apt-get install sweethome3d-furniture"):
        export.export_scenes(tmp_path / "scenes", 1, 0, PHOTOS, assets=True)
    assert not (tmp_path / "scenes").exists()


def test_a_catalog_gives_its_free_models_at_their_sizes(monkeypatch, tmp_path, empty_cache):
    cube = solid("box", 1, 0, "")
    lines = [f"v {x} {y} {z}" for x, y, z in cube.vertices] + [f"f {a} {b} {c}" for a, b, c in cube.faces + 1]
    fields = ["name=Boxes", "license=Creative Commons Attribution 3.0"]
    with ZipFile(tmp_path / "boxes.sh3f", "w") as archive:
        for number, terms in enumerate(["CC BY", "Attribution-NonCommercial", "Attribution-ShareAlike"]):
            archive.writestr(f"{number}/box.obj", "\n".join(lines))
            archive.writestr(f"{number}/license.txt", terms)
            entry = {"id": terms, "name": "Box", "category": "Office", "creator": "Ada", "model": f"/{number}/box.obj"}
            entry |= {"width": 120, "depth": 60, "height": 75}
            fields += [f"{key}#{number}={value}" for key, value in entry.items()]
        archive.writestr("PluginFurnitureCatalog.properties", "\n".join(fields))
    monkeypatch.setattr(catalog, "FOLDER", tmp_path)
    assert [(facts["id"], facts["creator"]) for facts in catalog.library().facts] == [("CC BY", "Ada")]
    (box,) = catalog.pick(np.random.default_rng(0), "Office/box").parts
    assert_allclose([box.vertices.min(0), box.vertices.max(0)], [(-0.6, -0.3, 0), (0.6, 0.3, 0.75)], atol=1e-6)
    assert_allclose(np.abs(box.normals).max(1), 1, atol=1e-6)  # Its edges stay sharp.


@pytest.mark.skipif(not any(assets.CACHE.glob("people-*")), reason="render_scenes.py has not cached its assets")
def test_every_layout_renders_with_credits(tmp_path):
    kinds = sorted(layouts.KINDS)
    export.export_scenes(tmp_path, len(kinds), 0, PHOTOS, pixels=5000, assets=True, kinds=kinds)
    for kind, row in zip(kinds, load_depth_dataset(tmp_path), strict=True):
        assert row["id"].startswith(kind)
        assert row["valid"].any() and not np.remainder(row["depth"].shape, 14).any()
    with (tmp_path / "credits.csv").open(encoding="utf-8") as file:
        assert {"NAVER Corp.", "Scopia"} <= {line["author"] for line in csv.DictReader(file)}
