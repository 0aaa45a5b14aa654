"""A saved folder behaves as the models of transformers and diffusers do."""

import ast
import logging
import math
import pickle
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import apdepth
from apdepth import ApDepthPipeline, InputError
from apdepth.model_names import WEIGHTS
from apdepth.mono.building import tiny_pipeline

# What the model cards of Depth Anything V2 and Marigold show, where the package is not installed.
CARD_SNIPPETS = """
import pickle, sys
unpickled = pickle.load(open("pipeline.pickle", "rb"))("photo.png").prediction
for module in [name for name in sys.modules if name.startswith("apdepth")]:
    sys.modules[module] = None
import diffusers, numpy as np, torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForDepthEstimation, pipeline

results = {"unpickled": unpickled}
for place, name in {"folder": "folder", "hub": "user/tiny"}.items():
    image = Image.open("photo.png")
    estimator = pipeline(task="depth-estimation", model=name, trust_remote_code=True)
    results[f"{place} picture"] = estimator(image)["depth"]

    image_processor = AutoImageProcessor.from_pretrained(name)
    model = AutoModelForDepthEstimation.from_pretrained(name, trust_remote_code=True)
    inputs = image_processor(images=image, return_tensors="pt")
    with torch.no_grad():
        outputs = model(**inputs)
    results[f"{place} disparity"] = outputs.predicted_depth
    (resized,) = image_processor.post_process_depth_estimation(outputs, target_sizes=[(90, 150)])
    assert resized["predicted_depth"].shape == (90, 150)

    pipe = diffusers.DiffusionPipeline.from_pretrained(name, trust_remote_code=True)
    image = diffusers.utils.load_image("photo.png")
    depth = pipe(image)
    pipe.image_processor.visualize_depth(depth.prediction)[0].save("depth.png")
    pipe.image_processor.export_depth_to_16bit_png(depth.prediction)[0].save("depth_16bit.png")
    results[f"{place} depth"] = depth.prediction

depth = pipe(image, ensemble_size=2, output_uncertainty=True)
pipe.image_processor.visualize_uncertainty(depth.uncertainty)[0].save("uncertainty.png")
model.save_pretrained("again")
pipe = diffusers.DiffusionPipeline.from_pretrained("again", trust_remote_code=True)
results["again"] = pipe("photo.png").prediction
pipe.save_pretrained("again")
options = {"dtype": torch.bfloat16, "model_kwargs": {"attn_implementation": "sdpa"}}
half = pipeline("depth-estimation", model="again", trust_remote_code=True, **options)
assert half.model.unet.dtype == torch.bfloat16 and half("photo.png")["depth"].size == image.size
np.savez("results.npz", **results)
"""


def test_the_snippets_of_depth_anything_and_marigold(tiny, tiny_folder, image, hub, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "folder")
    (folder / "README.md").write_text("# Tiny")
    apdepth.publish(folder, "user/tiny")
    Image.fromarray(image).save(tmp_path / "photo.png")
    expected = tiny(image, output_disparity=True)
    (tmp_path / "pipeline.pickle").write_bytes(pickle.dumps(tiny))
    command = [sys.executable, "-c", CARD_SNIPPETS]
    run = subprocess.run(command, cwd=tmp_path, env=hub.environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "not supported" not in run.stderr

    results = np.load(tmp_path / "results.npz")
    for name in ("folder depth", "hub depth", "again", "unpickled"):
        assert_allclose(results[name], expected.prediction, atol=1e-4)
    for place in ("folder", "hub"):
        assert_allclose(results[f"{place} disparity"], expected.disparity[..., 0], atol=1e-3)
        assert np.corrcoef(results[f"{place} picture"].ravel(), expected.prediction.ravel())[0, 1] < -0.9
    assert len(list(folder.rglob("*.safetensors"))) == 3
    assert np.mean(np.array(Image.open(tmp_path / "uncertainty.png")) == 255) == pytest.approx(0.05, abs=0.01)


def test_no_two_inlined_modules_define_one_name(tiny_folder):
    meanings = set()
    for number, node in enumerate(ast.parse((tiny_folder / "pipeline.py").read_text()).body):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert "apdepth" not in ast.unparse(node)
            origin = getattr(node, "module", None)
            meanings |= {(alias.asname or alias.name, origin, alias.name) for alias in node.names}
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            meanings.add((node.name, number))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            stored = (name for name in ast.walk(node) if isinstance(name, ast.Name) and type(name.ctx) is ast.Store)
            meanings |= {(name.id, number) for name in stored}
    counts = Counter(name for name, *_ in meanings)
    assert "ApDepthPipeline" in counts
    assert [name for name, count in counts.items() if count > 1] == []


def test_paths_and_urls(tiny, image, hub, tmp_path):
    Image.fromarray(image).save(tmp_path / "photo.png")
    hub.add("user/photos", tmp_path)
    sources = [tmp_path / "photo.png", str(tmp_path / "photo.png"), f"{hub.url}/user/photos/resolve/main/photo.png"]
    assert_array_equal(tiny(sources).prediction, tiny([image] * 3).prediction)


def test_a_dark_float_image_is_not_taken_for_another_range(tiny):
    dark = np.full((16, 16, 3), 0.5)
    dark[0, :2] = 200
    with pytest.raises(InputError, match="must lie in"):
        tiny(dark)


def test_an_optimized_pipeline_pickles_and_goes_on_working(image):
    pipeline = apdepth.optimize(tiny_pipeline())
    expected = pipeline(image).prediction
    copy = pickle.loads(pickle.dumps(pipeline))
    assert type(copy.unet.conv_in) is type(pipeline.unet.conv_in) is not torch.nn.Conv2d
    for each in (copy, pipeline):
        assert_allclose(each(image).prediction, expected, atol=1e-4)


POWER = 4.0
OPEN_FILE = sys.stdout


def _bend(depth):
    return depth ** math.sqrt(POWER)


class Bent(apdepth.ApDepthPipeline):
    def refine(self, prior_map, image, pad=True):
        return _bend(super().refine(prior_map, image, pad)).to(torch.float32)


class Chatty(ApDepthPipeline):
    def greet(self):
        print("hello", file=OPEN_FILE)


def as_subclass(kind, pipeline):
    return kind(**pipeline.components, empty_prompt=pipeline.config.empty_prompt)


def test_a_subclass_is_saved_with_what_it_needs_and_no_more(tiny, image, tmp_path):

    as_subclass(Bent, tiny).save_pretrained(tmp_path / "bent")
    code = (tmp_path / "bent/pipeline.py").read_text()
    assert "CARD_SNIPPETS" not in code and "import apdepth" not in code
    loaded = DiffusionPipeline.from_pretrained(tmp_path / "bent", trust_remote_code=True)
    loaded.save_pretrained(tmp_path / "again")
    for pipeline in (loaded, Bent.from_pretrained(tmp_path / "again")):
        assert_allclose(pipeline(image).prediction, tiny(image).prediction ** 2, atol=1e-4)
    assert (tmp_path / "again/pipeline.py").read_text() == code
    for load in (apdepth.load, ApDepthPipeline.from_pretrained):
        with pytest.raises(InputError, match="own class Bent, which replaces refine"):
            load(tmp_path / "again")


def test_a_subclass_without_source_or_with_live_state(tiny, tmp_path):
    as_subclass(type("Mine", (ApDepthPipeline,), {}), tiny).save_pretrained(tmp_path / "mine")
    assert "class Mine(ApDepthPipeline)" in (tmp_path / "mine/pipeline.py").read_text()
    assert type(apdepth.load(tmp_path / "mine")) is ApDepthPipeline
    with pytest.raises(InputError, match="`OPEN_FILE` is no plain constant"):
        as_subclass(Chatty, tiny).save_pretrained(tmp_path / "chatty")
    assert not list((tmp_path / "chatty").iterdir())


def test_the_bundled_folder_says_how_it_opens():
    with pytest.raises(InputError, match="apdepth convert"):
        ApDepthPipeline.from_pretrained(WEIGHTS / "mini")


@pytest.mark.parametrize("kind", ["mono", "stereo"])
def test_hub_options(kind, tiny_folder, hub, tmp_path, caplog, monkeypatch):
    load, folder = (apdepth.load, tiny_folder) if kind == "mono" else (apdepth.load_stereo, WEIGHTS / "stereo")
    hub.add("user/model", folder)
    hub.tags["user/model", "v1"], hub.repos["user/model"] = hub.repos["user/model"], {"README.md": b""}
    options = {"revision": "v1", "cache_dir": tmp_path / "cache", "token": "hf_mine"}
    with pytest.raises(FileNotFoundError, match="local_files_only"):
        load("user/model", local_files_only=True, **options)
    assert not hub.requests

    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    load("user/model", **options)
    assert not caplog.records
    assert {token for _, token in hub.requests} == {"Bearer hf_mine"}
    assert len([path for path, _ in hub.requests if "/v1" in path or "/main" in path]) == 1
    assert list((tmp_path / "cache").rglob("*.safetensors"))

    hub.requests.clear()
    load("user/model", local_files_only=True, **options)
    assert not hub.requests
    with pytest.raises(FileNotFoundError, match="Revision"):
        load("user/model", revision="v2")
    with pytest.raises(InputError, match="no revision v1"):
        load(folder, revision="v1")


def test_a_16_bit_picture_does_not_wrap_around(tiny):
    export = tiny.image_processor.export_depth_to_16bit_png
    for dtype in (np.float16, np.float32):
        assert np.array(export(np.array([[-0.1, 0.5, 1, 1.05]], dtype))[0]).tolist() == [[0, 32767, 65535, 65535]]
    assert np.array(export(np.array([[2.0, 4.0]]), val_min=2, val_max=4)[0]).tolist() == [[0, 65535]]
