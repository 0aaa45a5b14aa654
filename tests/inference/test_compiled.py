import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import apdepth
from apdepth.inference import compiled, estimates
from apdepth.model_names import HEAD_OUTPUTS, MODELS

pytestmark = pytest.mark.skipif(not compiled.find_spec("openvino"), reason="OpenVINO is for x86-64")
ROOT = Path(__file__).parents[2]
PHOTO = apdepth.read_image(ROOT / "examples/motorcycle.jpg")
SLOW_MODELS = [pytest.param(name, marks=pytest.mark.slow) for name in ("open", "large")]
SMALL = np.asarray(PHOTO.resize((61, 43)))


@pytest.fixture
def float32(tmp_path, monkeypatch):
    """Compiles anew, without bfloat16, so that the results can be compared closely on any processor."""
    compile_part, hints = compiled.CompiledModel._compile, {"INFERENCE_PRECISION_HINT": "f32"}
    monkeypatch.setattr(compiled, "CACHE", tmp_path)
    monkeypatch.setattr(compiled.CompiledModel, "_compile", lambda *given: compile_part(*given[:-1], hints))


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("name", ["mini", *SLOW_MODELS])
def test_a_graph_is_the_pipeline(float32, name, fast):
    """If this fails after a change to the pipeline, run `python -m training.mini.graphs`."""
    model, pipeline = (
        compiled.CompiledModel(name, "fast" if fast else "full"),
        apdepth.load(name, device="cpu", tuned=False),
    )
    rocket = apdepth.read_image(ROOT / "examples/rocket.jpg")  # It has sky.
    for pixels in (SMALL, np.asarray(rocket.resize((530, 70))), SMALL[:1, :3]):
        expected = pipeline(pixels, processing_resolution=0, output_disparity=True, fast=fast).to_tuple()
        difference = np.abs(np.concatenate(model(pixels, "depth", "disparity")) - np.stack(expected)[:, 0, ..., 0])
        assert difference.mean() < 1e-4 or pixels.size < 10
        assert np.isfinite(difference).all()


@pytest.mark.parametrize("head", HEAD_OUTPUTS)
@pytest.mark.parametrize("name", ["mini", SLOW_MODELS[0]])
def test_a_graph_is_its_head(float32, name, head):
    model = compiled.CompiledModel(name, head)
    for pixels in (SMALL, np.asarray(PHOTO.resize((70, 530)))):
        found = model(pixels, *HEAD_OUTPUTS[head])
        for one, expected in zip(found, estimates._run(name, head, pixels, torch.device("cpu")), strict=True):
            assert one.shape == expected.shape and np.abs(one - expected).mean() < 1e-3


def test_the_default_precision_keeps_the_depth_and_the_normals():
    photo = PHOTO.resize((640, 432))
    found, expected = apdepth.predict(photo), apdepth.predict(photo, apdepth.load(device="cpu"))
    assert np.abs(found.relative - expected.relative).mean() < 3e-3
    found, expected = (apdepth.DepthMap(result.depth) for result in (found, expected))  # Terraces would show in these.
    assert np.degrees(np.arccos((found.normals * expected.normals).sum(2).clip(-1, 1))).mean() < 1.5


def test_the_decoder_and_the_arithmetic_on_sizes_are_never_bfloat16():
    with ZipFile(compiled.graph_file("mini", "full")) as archive:
        graphs = [onnx.load_from_string(archive.read(part)).graph for part in archive.namelist() if "any" in part]
    weights = {value.name.partition(".")[0] for graph in graphs for value in graph.input if "/" in value.name}
    assert {name for name in weights if not name.startswith("unet/")} == {
        "prior/backbone",
        "prior/neck",
        "prior/head",
        "vae/encoder",
    }
    assert not {"Floor", "TopK"} & {node.op_type for graph in graphs for node in graph.node}


@pytest.mark.parametrize("form", ["full", "normals"])
def test_a_model_from_the_cache_keeps_its_precision_and_its_results(form, tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "CACHE", tmp_path)
    new, cached = (compiled.CompiledModel("mini", form) for _ in range(2))
    output, pixels = "depth" if form == "full" else form, np.asarray(PHOTO.resize((640, 426)))
    assert cached._blobs and not new._blobs
    assert_array_equal(cached(pixels, output), new(pixels, output))


def test_changed_weights_and_a_damaged_cache_are_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "CACHE", tmp_path / "cache")
    before = compiled.CompiledModel("mini", "fast")(SMALL, "depth")
    cached = compiled.CompiledModel("mini", "fast")
    np.ones(30_000_000, np.float32)  # This would take the place of any memory that was freed too early.
    assert_array_equal(cached(SMALL, "depth"), before)
    for blob in compiled.CACHE.rglob("*.blob"):
        os.truncate(blob, blob.stat().st_size // 2)
    assert_array_equal(compiled.CompiledModel("mini", "fast")(SMALL, "depth"), before)
    (compiled.CACHE / "mini-fast/older").mkdir()

    folder = shutil.copytree(MODELS["mini"].location, tmp_path / "mini")
    head = load_file(folder / "prior/head.safetensors")
    save_file(head | {"head.conv3.bias": head["head.conv3.bias"] + 1}, folder / "prior/head.safetensors")
    monkeypatch.setitem(MODELS, "mini", replace(MODELS["mini"], location=folder))
    assert np.abs(compiled.CompiledModel("mini", "fast")(SMALL, "depth")[0] - before[0]).mean() > 0.01
    assert len(list(compiled.CACHE.glob("*/*"))) == 2


def test_threads_get_their_own_results():
    images = [SMALL, SMALL[::-1].copy()] * 2
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda image: apdepth.predict(image, fast=True).relative, images))
    assert_array_equal(found[:2], found[2:])
    assert np.abs(found[0] - found[1]).mean() > 0.05


def test_other_models_and_a_gpu_run_in_torch(tmp_path, monkeypatch):
    assert compiled.compiled_name(None) == "mini"
    monkeypatch.chdir(tmp_path)
    Path("large/unet").mkdir(parents=True)  # A model of the user's.
    assert not any(map(compiled.compiled_name, ["large", Path("mini"), "owner/mini", "mini-0.2", object()]))
    monkeypatch.setattr(compiled, "_has_gpu", lambda: True)
    assert not compiled.compiled_name("mini")


WATCHED_COMMANDS = """
import sys, apdepth
events = []
sys.addaudithook(lambda event, _: event.startswith(("socket.", "urllib.")) and events.append(event))
assert apdepth.main(["predict", sys.argv[1], "--fast", "--metric", "--output_dir", "out"]) == 0
assert apdepth.main(["video", sys.argv[2], "--fast", "--max_seconds", "0.1", "--output_dir", "out"]) == 0
assert "openvino" in sys.modules and not {"torch", "openvino_telemetry"} & {*sys.modules}
assert not events, events
"""


def test_the_commands_import_no_torch_open_no_socket_and_write_no_consent_file(tmp_path):
    apdepth.predict(SMALL, fast=True)  # The first call may download the backbone.
    (home := tmp_path / "home").mkdir()
    # Telemetry would keep quiet by itself if it saw these.
    environment = {key: value for key, value in os.environ.items() if key not in ("CI", "TF_BUILD", "JENKINS_URL")}
    environment |= {
        "HOME": str(home),
        "HF_HOME": compiled.HF_HOME,
        "MPLCONFIGDIR": str(tmp_path),
        "PYTHONPATH": str(ROOT),
    }
    inputs = ROOT / "examples/cat.jpg", ROOT / "examples/pan.mp4"
    subprocess.run([sys.executable, "-c", WATCHED_COMMANDS, *inputs], cwd=tmp_path, env=environment, check=True)
    assert not any(home.iterdir())
