import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from numpy.testing import assert_allclose
from transformers import DPTImageProcessorPil

import apdepth
from apdepth.model_names import MODELS, STEREO_MODELS, WEIGHTS
from apdepth.mono.building import tiny_pipeline
from apdepth.mono.pipeline_apdepth import prior_input
from apdepth.pretrained import Repository
from benchmarks.mini import PEER_PROCESSOR


def test_the_list_names_every_model_without_importing_torch():
    code = "import sys; sys.modules['torch'] = None; from apdepth.cli import main; sys.exit(main(['models']))"
    listing = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert {*MODELS, *STEREO_MODELS} <= {line.split(" ")[0] for line in listing.splitlines()}
    assert "depth_anything_v2_vitg.pth" in listing


@pytest.mark.parametrize(
    ("load", "names"), [(apdepth.load, "mini, large, open, da2-small"), (apdepth.load_stereo, "mini-0.2")]
)
def test_an_unknown_name_gets_the_list(load, names):
    with pytest.raises(FileNotFoundError, match=names):
        load("larg")


def test_a_users_folder_comes_before_a_name(tiny_folder, tmp_path, monkeypatch):
    shutil.copytree(tiny_folder, tmp_path / "large")
    monkeypatch.chdir(tmp_path)
    assert apdepth.load("large").config.prior_size == "width-32"


def test_large_has_its_own_settings_and_the_unet_of_mini(tiny, monkeypatch):
    asked = []
    monkeypatch.setattr("apdepth.mono.loading.load_prior", lambda prior, *_, **__: asked.append(prior) or tiny.prior)
    monkeypatch.setattr("apdepth.mono.loading.has_true_zero", lambda _: True)
    large, mini = (apdepth.load(name, device="cpu", tuned=False) for name in ("large", "mini"))
    assert asked == [WEIGHTS / "large/prior", WEIGHTS / "mini/prior"]
    assert large.resolution(None) > mini.resolution(None)
    assert torch.equal(large.unet.conv_in.weight, mini.unet.conv_in.weight)


def test_depth_anything_has_a_reference_and_is_sized_as_its_own_processor_does(hub, tmp_path, monkeypatch, image):
    prior = tiny_pipeline().prior
    prior.save_pretrained(tmp_path / "hf")
    hub.add("depth-anything/Depth-Anything-V2-Small-hf", tmp_path / "hf")
    prior.config.update({"true_zero_disparity": True, "input_patches": 20})
    for owner in ("mini", "open"):
        prior.config.owner = owner
        prior.save_pretrained(tmp_path / owner / "prior")
    monkeypatch.setattr("apdepth.mono.loading.WEIGHTS", tmp_path)
    pipeline = apdepth.load("da2-small", device="cpu")
    assert pipeline.reference_prior.config.owner == "mini"
    assert apdepth.load("open", MODELS["da2-small"].prior, "cpu").reference_prior.config.owner == "open"
    for size in [(480, 640), (375, 1242), (1024, 683)]:
        pixels = torch.zeros(1, 3, *size)
        expected = DPTImageProcessorPil(**PEER_PROCESSOR)(pixels[0].byte().numpy(), return_tensors="pt").pixel_values
        assert prior_input(pixels, "imagenet", pipeline.prior.config).shape == expected.shape
    assert prior_input(torch.zeros(1, 3, 3, 2000), "imagenet", pipeline.prior.config)[0, 0].numel() < 5 * 518**2


@pytest.mark.filterwarnings("ignore:.*does not record its prior")
def test_paper_says_where_its_prior_goes_and_uses_it(authors_folder, original_prior, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path))
    monkeypatch.setitem(MODELS, "paper", replace(MODELS["paper"], location=authors_folder))
    path = tmp_path / "apdepth/depth_anything_v2_vitg.pth"
    with pytest.raises(FileNotFoundError, match=str(path)):
        apdepth.load("paper")
    path.parent.mkdir()
    path.symlink_to(original_prior)
    assert apdepth.load("paper").config.prior_size == "small"


def test_the_old_mini_gives_what_its_release_gave():
    photo = apdepth.read_image(WEIGHTS.parents[1] / "examples/rocket.jpg")
    depth = apdepth.load("mini-0.2", device="cpu")(photo, processing_resolution=96).prediction[0, ..., 0]
    assert_allclose(depth[[50, 300, 400, 420], [300, 321, 100, 500]], [1, 0.0244, 0.0846, 0.6414], atol=1e-3)


def test_a_download_shows_its_size_once(hub, capsys):
    hub.repos["user/model"] = {"config.json": b"{}", "model.safetensors": bytes(3_000_000)}
    for pattern, is_shown in [("config.json", False), ("model.*", True), ("model.*", False)]:
        Repository("user/model").find(pattern)
        shown = capsys.readouterr().err
        assert ("Downloading user/model" in shown and "3.00M" in shown) if is_shown else not shown.strip()
