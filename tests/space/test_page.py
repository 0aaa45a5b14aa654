"""The page, in a browser."""

import os
import re
import shutil
import threading
from pathlib import Path

import av
import httpx
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import apdepth

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.skipif(not (shutil.which("chromium") or os.environ.get("CI")), reason="needs chromium")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, url):
    page = browser.new_page(viewport={"width": 390, "height": 720}, reduced_motion="reduce")
    page.route(lambda address: not address.startswith((url, "blob:")), lambda route: route.abort())
    page.route("**/Canvas3D*", lambda route: route.abort())  # WebGL in software would take most of the time.
    page.set_default_timeout(60_000)
    page.goto(url)
    yield page
    page.close()


def small(name, path):
    apdepth.read_image(EXAMPLES / name).resize((150, 100)).save(path)
    return path


def upload(page, name, path):
    box = page.locator(f"#{name}")
    box.wait_for()
    if (clear := box.get_by_role("button", name="Clear")).count():
        clear.click()
    box.locator("input[type=file]").set_input_files(path)
    expect(box.locator("a[download]")).to_have_attribute("download", Path(path).name)


def press(page, name):
    page.get_by_role("button", name=name).click()


def click_at(page, x, y):
    """At shares of the 150x100 photo, which is centered in its box above any color bar."""
    picture = page.locator("#photo-picture img")
    width, height = picture.evaluate("image => image.decode().then(() => [image.naturalWidth, image.naturalHeight])")
    box = picture.bounding_box()
    zoom = min(box["width"] / width, box["height"] / height)
    left, top = (box["width"] - zoom * width) / 2, (box["height"] - zoom * height) / 2
    picture.click(position={"x": left + zoom * (x + 0.3), "y": top + zoom * (y + 0.3)})


def test_a_phones_photo_is_measured_by_clicking(page, tmp_path):
    photo = small("coffee.jpg", tmp_path / "IMG_1.HEIC")
    upload(page, "photo", photo)
    expect(page.locator("#photo-message")).to_contain_text("Press the button")
    press(page, "Estimate depth")
    reading, files = page.locator("#photo-reading"), page.locator("#photo-files")
    expect(files.locator("a[download='IMG_1_control.png']")).to_be_attached()
    expect(page.locator("#photo-picture")).to_be_in_viewport()

    page.get_by_label("Known distance").fill("0.5")
    press(page, "Set distance")
    expect(reading).to_contain_text("Click a spot in the picture first")
    click_at(page, 75, 60)
    expect(reading).to_contain_text("times the nearest")
    press(page, "Set distance")
    expect(reading).to_contain_text("That spot: 0.5 m")
    expected = apdepth.predict(photo, points=[(75, 60, 0.5)]).depth
    link = files.locator("a[download='IMG_1_depth_m.npy']").get_attribute("href")
    expect(page.locator("#photo-result a[download='view.glb']")).to_be_attached()
    (tmp_path / "got.npy").write_bytes(httpx.get(link).content)
    np.testing.assert_allclose(np.load(tmp_path / "got.npy"), expected, rtol=0.03)

    click_at(page, 10, 10)
    expect(reading).not_to_contain_text("0.5 m")
    assert float(re.search(r"([\d.]+) m", reading.inner_text())[1]) == pytest.approx(expected[10, 10], rel=0.03)
    page.locator(".token", has_text="1: 0.5 m").get_by_role("button").click()
    expect(reading).to_contain_text("times the nearest")


def test_a_result_never_outlives_its_input(page, tmp_path, monkeypatch):
    first, second = small("coffee.jpg", tmp_path / "first.png"), small("cat.jpg", tmp_path / "second.png")
    (tmp_path / "points.csv").write_text("x,y,depth_m\n75,60,2\n")
    message, result = page.locator("#photo-message"), page.locator("#photo-result")
    upload(page, "photo", first)
    press(page, "Meters from a file")
    upload(page, "points", tmp_path / "points.csv")
    press(page, "Estimate depth")
    expect(message).to_contain_text("Meters, from")
    upload(page, "photo", second)
    expect(result).to_be_hidden()
    expect(page.locator("#points a[download]")).to_have_count(0)

    started, may_finish, predict = threading.Event(), threading.Event(), apdepth.predict

    def late(*arguments):
        started.set()
        may_finish.wait(60)
        return predict(*arguments)

    monkeypatch.setattr(apdepth, "predict", late, raising=False)
    press(page, "Estimate depth")
    while not started.is_set():
        page.wait_for_timeout(50)
    upload(page, "photo", first)
    may_finish.set()
    expect(message.locator(".progress-level")).to_have_count(0)
    page.wait_for_timeout(1500)
    expect(message).to_contain_text("Press the button")
    expect(result).to_be_hidden()
    press(page, "Estimate depth")
    expect(page.locator("#photo-files a[download='first_depth.npy']")).to_be_attached()


def test_errors_stay_on_the_page_in_its_own_words(page, tmp_path):
    problem = page.locator(".problem:visible")
    press(page, "Estimate depth")
    expect(problem).to_have_text("Add a photo first.")
    (tmp_path / "notes.jpg").write_text("<b>no photo</b>")
    upload(page, "photo", tmp_path / "notes.jpg")
    expect(problem).to_contain_text("notes.jpg")
    assert "/" not in problem.inner_text()

    upload(page, "photo", small("cat.jpg", tmp_path / "cat.png"))
    page.get_by_label("Model").first.click()
    page.get_by_role("option", name="absent").click()
    press(page, "Estimate depth")
    expect(problem).to_contain_text("absent")
    assert "/tmp" not in problem.inner_text()

    page.get_by_role("tab", name="Stereo pair").click()
    for box, side in (("left", "right"), ("right", "left")):
        upload(page, box, EXAMPLES / f"stereo/motorcycle_{side}.jpg")
    press(page, "Match the pair")
    expect(problem).to_contain_text("swapped")
    press(page, "Calibration, for meters")
    rows = "700, 0, 370, {}, 0, 700, 250, 0, 0, 0, 1, 0"
    (tmp_path / "rig.yml").write_text(f"P1: [{rows.format(0)}]\nP2: [{rows.format(-84000)}]\n")
    upload(page, "calibration", tmp_path / "rig.yml")
    press(page, "Match the pair")
    expect(problem).to_contain_text('"Unit of the calibration"')
    assert "--" not in problem.inner_text()


def test_an_examples_calibration_goes_with_it_and_a_side_by_side_picture_works(page, tmp_path):
    page.get_by_role("tab", name="Stereo pair").click()
    page.locator(".thumbnail-item:visible").click()
    expect(page.locator("#stereo-message")).to_contain_text(re.compile(r"Meters, from 2\.\d+ to [45]"))
    views = [np.asarray(apdepth.read_image(EXAMPLES / f"stereo/motorcycle_{side}.jpg")) for side in ("left", "right")]
    apdepth.read_image(np.hstack(views)[::2, ::2]).save(tmp_path / "both.png")
    page.locator("#right").get_by_role("button", name="Clear").click()
    upload(page, "left", tmp_path / "both.png")
    expect(page.locator("#stereo-result")).to_be_hidden()
    press(page, "Match the pair")
    expect(page.locator("#stereo-message")).to_contain_text("Relative depth")
    expect(page.locator("#stereo-files a[download='both_disp.npy']")).to_be_attached()


def test_a_phones_long_video_is_cut_to_the_limit(page, tmp_path, monkeypatch):
    monkeypatch.setattr(apdepth.ApDepthPipeline, "resolution", lambda *_: 32)
    frame = apdepth.read_image(EXAMPLES / "cat.jpg").resize((64, 96))
    with av.open(str(tmp_path / "IMG_2.MOV"), "w", format="mov") as clip:
        stream = clip.add_stream("libx265", rate=1, width=64, height=96, options={"x265-params": "log-level=none"})
        for _ in range(8):
            clip.mux(stream.encode(av.VideoFrame.from_image(frame)))
        clip.mux(stream.encode())
    page.get_by_role("tab", name="Video").click()
    upload(page, "video", tmp_path / "IMG_2.MOV")
    expect(page.locator("#video-message")).to_contain_text("8.0 s long, and this demo uses the first 5 s")
    press(page, "Estimate video depth")
    expect(page.locator("#video-result video")).to_have_js_property("duration", 5)
    expect(page.locator("#video-files a[download^=IMG_2]")).to_have_count(2)
