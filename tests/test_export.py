from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from transformers import AutoModel

import apdepth
from apdepth.cli import main
from apdepth.mono.building import tiny_pipeline
from apdepth.stereo import BridgeDepthFlowConfig, UnOSConfig

ROOT = Path(__file__).parents[1]
SIZES = [(96, 64), (203, 117)]


def views(size):
    photos = (apdepth.read_image(ROOT / f"examples/stereo/motorcycle_{side}.jpg") for side in ("left", "right"))
    return [np.asarray(photo.resize(size)).transpose(2, 0, 1)[None] / np.float32(255) for photo in photos]


@pytest.mark.parametrize("design", ["mini", pytest.param("published", marks=pytest.mark.slow)])
def test_a_pipeline_matches_torch_at_other_sizes(tmp_path, design):
    model = "mini" if design == "mini" else str(tmp_path / "model")
    if design == "published":
        tiny_pipeline().save_pretrained(model)
    assert main(["export", str(tmp_path / "a.onnx"), "--model", model, *(["--disparity"] * (design == "mini"))]) == 0
    assert b"site-packages" not in (tmp_path / "a.onnx").read_bytes()
    pipeline, session = apdepth.load(model, device="cpu"), onnxruntime.InferenceSession(tmp_path / "a.onnx")
    for size in SIZES:
        image, _ = views(size)
        expected = pipeline(image.transpose(0, 2, 3, 1), processing_resolution=0, output_disparity=design == "mini")
        for found, wanted in zip(session.run(None, {"image": image}), expected.to_tuple(), strict=True):
            np.testing.assert_allclose(found[0, 0], wanted[0, ..., 0], atol=5e-4)


@pytest.mark.parametrize(
    "config",
    [
        None,
        pytest.param(UnOSConfig(image_size=(64, 128)), marks=pytest.mark.slow),
        pytest.param(BridgeDepthFlowConfig(image_size=(64, 128)), marks=pytest.mark.slow),
        pytest.param(BridgeDepthFlowConfig(backbone="pwc", image_size=(64, 128)), marks=pytest.mark.slow),
    ],
    ids=["mini", "unos", "monodepth", "pwc"],
)
def test_a_stereo_model_matches_torch_at_other_sizes(tmp_path, config):
    torch.manual_seed(1)
    location = "mini" if config is None else str(tmp_path / "model")
    if config is not None:
        AutoModel.from_config(config).save_pretrained(location)
    assert main(["export", str(tmp_path / "a.onnx"), "--stereo", "--model", location]) == 0
    model = apdepth.load_stereo(location, "cpu")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    for size in SIZES:
        left, right = views(size)
        expected = model.predict(torch.tensor(left), torch.tensor(right)).numpy()
        (disparity,) = session.run(None, {"left": left, "right": right})
        assert disparity.shape == expected.shape
        assert np.quantile(np.abs(disparity - expected), 0.99) < 0.01 * expected.std()
