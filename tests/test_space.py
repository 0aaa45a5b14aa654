import configparser
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from numpy.testing import assert_allclose
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import apdepth
from apdepth.cli import main
from apdepth.io.videos import open_clip
from apdepth.mono.building import tiny_pipeline

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "spaces"))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("space")
    tiny_pipeline().save_pretrained(folder / "tiny")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("APDEPTH_MODELS", f"mini, {folder / 'tiny'}")
        patch.setenv("GRADIO_TEMP_DIR", str(folder / "cache"))
        patch.delenv("GRADIO_SERVER_NAME", raising=False)
        import app

        demo = app.launch(prevent_thread_lock=True, quiet=True)
        yield demo.local_url
        demo.close()


@pytest.fixture
def client(url, tmp_path):
    return Client(url, verbose=False, download_files=tmp_path / "downloads")


def by_name(files):
    return {Path(file).name: file for file in files}


def noise(path, seed):
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (24, 32, 3), np.uint8)).save(path)
    return handle_file(path)


def test_the_api_equals_the_command_line(client, tmp_path):
    photo = ROOT / "examples/cat.jpg"
    (tmp_path / "points.csv").write_text("x;y;depth\n260;240;0,4\n170;110;0,45\n430;130;0,9\n440;20;1\n")
    main(["predict", str(photo), "--output_dir", str(tmp_path), "--sparse_depth", str(tmp_path / "points.csv")])
    _, mesh, files, note = client.predict(
        handle_file(photo), "mini", handle_file(tmp_path / "points.csv"), api_name="/photo"
    )
    files = by_name(files)
    assert_allclose(np.load(files["photo_pred.npy"]), np.load(tmp_path / "depth_npy/cat_pred.npy"), atol=1e-5)
    assert_allclose(np.load(files["photo_meters.npy"]), np.load(tmp_path / "depth_m/cat_pred.npy"), atol=1e-4)
    assert Image.open(files["photo_pred.png"]).mode == "I;16"
    assert Path(mesh).read_bytes().startswith(b"glTF")
    assert "residual" in note


def test_eight_clients_each_get_their_own_result(url, tmp_path):
    def visit(seed):
        (tmp_path / str(seed)).mkdir()
        client = Client(url, verbose=False, download_files=tmp_path / str(seed))
        files = client.predict(noise(tmp_path / f"{seed}/photo.png", seed), "tiny", api_name="/photo")[2]
        return np.load(by_name(files)["photo_pred.npy"])

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(visit, range(8)))
    images = [apdepth.read_image(tmp_path / f"{seed}/photo.png") for seed in range(8)]
    assert_allclose(results, tiny_pipeline()(images).prediction[..., 0], atol=5e-3)


def test_a_stereo_pair(client):
    paths = [ROOT / f"examples/stereo/motorcycle_{name}" for name in ("left.jpg", "right.jpg", "calib.txt")]
    left, right, calibration = map(handle_file, paths)
    files = by_name(client.predict(left, right, "mini", calibration, api_name="/stereo")[2])
    assert_allclose(
        np.load(files["pair_disp.npy"]), apdepth.match_stereo(apdepth.load_stereo(), *paths[:2]).disparity, atol=1e-2
    )
    assert 2 < np.median(np.load(files["pair_depth_m.npy"])) < 4
    with pytest.raises(AppError, match="swapped"):
        client.predict(right, left, api_name="/stereo")


def test_a_video_and_its_limit(client, monkeypatch):
    monkeypatch.setattr(apdepth.ApDepthPipeline, "resolution", lambda *_: 32)
    video = handle_file(ROOT / "examples/pan.mp4")
    with open_clip(Path(client.predict(video, "tiny", api_name="/video"))) as clip:
        assert len(list(clip.frames)) == 24
    monkeypatch.setattr("handlers.MAX_FRAMES", 23)
    with pytest.raises(AppError, match="up to 23 frames"):
        client.predict(video, "tiny", api_name="/video")


def test_a_visitor_chooses_no_model_or_file_of_the_server(url, client, tmp_path):
    assert url.startswith("http://127.0.0.1:")
    photo = noise(tmp_path / "private.png", 0)
    tiny_pipeline().save_pretrained(tmp_path / "other")
    with pytest.raises(AppError, match="not in the list of choices"):
        client.predict(photo, str(tmp_path / "other"), api_name="/photo")
    assert httpx.get(f"{url}gradio_api/file={tmp_path}/private.png").status_code == 403
    inputs = [{"path": str(tmp_path / "private.png"), "meta": {"_type": "gradio.FileData"}}, "tiny", None, None]
    event = httpx.post(f"{url}gradio_api/call/photo", json={"data": inputs}).json()["event_id"]
    assert "event: error" in httpx.get(f"{url}gradio_api/call/photo/{event}", timeout=60).text


def test_an_error_stays_text_and_names_no_folder(client, tmp_path):
    (tmp_path / "points.csv").write_text("1,2,<b>far</b>\n")
    with pytest.raises(AppError, match=r"photo.png: points.csv, line 1: .*&lt;b&gt;far") as error:
        client.predict(
            noise(tmp_path / "photo.png", 0), "tiny", handle_file(tmp_path / "points.csv"), api_name="/photo"
        )
    assert "cache" not in str(error.value)


@pytest.mark.skipif(not (shutil.which("chromium") or os.environ.get("CI")), reason="needs chromium")
def test_a_browser_uploads_a_photo_and_sees_its_depth(url, tmp_path):
    apdepth.read_image(ROOT / "examples/coffee.jpg").resize((90, 60)).save(tmp_path / "cup.png")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda address: not address.startswith((url, "blob:")), lambda route: route.abort())
        page.set_default_timeout(90_000)
        page.goto(url)
        page.locator("input[type=file]").first.set_input_files(tmp_path / "cup.png")
        page.locator("img[src*='cup.png']").wait_for()
        page.get_by_role("button", name="Estimate depth").click()
        expect(page.get_by_label("What the numbers mean").first).to_have_value(
            re.compile("relative depth"), timeout=90_000
        )
        page.locator("canvas").first.wait_for(state="attached")  # The 3D view.
        shown = page.locator("#photo-slider img").last
        expect(shown).to_have_js_property("naturalWidth", 90, timeout=30_000)
        (tmp_path / "shown.png").write_bytes(httpx.get(shown.get_attribute("src")).content)
    pipeline = apdepth.load()
    (expected,) = pipeline.image_processor.visualize_depth(
        pipeline(apdepth.read_image(tmp_path / "cup.png")).prediction
    )
    assert_allclose(np.asarray(Image.open(tmp_path / "shown.png"), int), expected, atol=4)


def test_the_requirements_are_the_packages_own():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    wanted = setup["options"]["install_requires"] + setup["options.extras_require"]["3d"]
    wanted += setup["options.extras_require"]["video"]
    assert set((ROOT / "spaces/requirements.txt").read_text().split()) == set(wanted.split())
