"""What every stereo model promises, from a forward pass to the Hub."""

import ast
import json
import subprocess
import sys

import pytest
import torch
from huggingface_hub import ModelCard
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel

from apdepth import load_stereo, match_stereo
from apdepth.stereo.loading import BUNDLED
from pipelines import convert_stereo
from tests.stereo.goldens import golden_weights
from tests.stereo.models import ROOT, TINY, card_before_wall

VIEWS = torch.rand(2, 2, 3, 64, 128, generator=torch.Generator().manual_seed(0))


def tiny(kind):
    torch.manual_seed(0)
    return AutoModel.from_config(AutoConfig.for_model(**TINY[kind])).eval()


@pytest.mark.parametrize("kind", TINY)
def test_contract(kind, tmp_path):
    model = tiny(kind)
    one, both = model(*VIEWS), model(*VIEWS, both_views=True)
    assert one.right is None
    assert_close(one.left, both.left)
    for pyramid in (both.left, both.right):
        assert [tuple(scale.shape) for scale in pyramid] == [(2, 1, 64 >> n, 128 >> n) for n in range(len(pyramid))]
        assert pyramid[0].std() > 0
    (both.left[0].sum() + both.right[0].sum()).backward()
    assert any(weight.grad is not None and weight.grad.any() for weight in model.parameters())
    assert_close(model(*VIEWS[:, 1:]).left[0], one.left[0][1:], rtol=0, atol=1e-4)

    assert_close(model.predict(*VIEWS), (one.left[0] * 128).clamp(min=0))
    odd = model.predict(*VIEWS[..., :37, :101], both_views=True)
    assert odd.shape == (2, 2, 37, 101) and odd.min() >= 0
    assert match_stereo(model, *card_before_wall(2, 9)[:2]).occluded.shape == (128, 320)
    for views, message in [
        ((VIEWS[0], VIEWS[1, ..., :64]), "both be"),
        (VIEWS[..., :50], "multiples"),
        (VIEWS.byte(), "255"),
    ]:
        with pytest.raises(ValueError, match=message):
            model(*views)

    model.save_pretrained(tmp_path)
    for loaded in (AutoModel.from_pretrained(tmp_path), load_stereo(tmp_path, "cpu")):
        assert type(loaded) is type(model)
        assert_close(loaded.predict(*VIEWS), model.predict(*VIEWS), rtol=0, atol=1e-3)
    assert load_stereo(tmp_path, "cpu", "bfloat16").predict(*VIEWS).isfinite().all()
    for file in tmp_path.glob("*.py"):
        imported = [node.module for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        assert not any(name.startswith("apdepth") for name in imported)


_WITHOUT_THE_PACKAGE = """
import sys, torch
sys.modules["apdepth"] = None
from transformers import AutoModel
folder, *names = sys.argv[1:]
views, found = torch.load(f"{folder}/views.pt"), []
for index, name in enumerate(names):
    AutoModel.from_pretrained(name, trust_remote_code=True).save_pretrained(f"{folder}/again{index}")
    found.append(AutoModel.from_pretrained(f"{folder}/again{index}", trust_remote_code=True).predict(*views))
torch.save(found, f"{folder}/found.pt")
"""


def test_models_load_from_the_hub_and_save_again_without_the_package(hub, tmp_path):
    models = {"me/mini": load_stereo(device="cpu"), "me/unos": tiny("unos_depthflow"), "me/bdf": tiny("bdf_pwc")}
    convert_stereo.main(["mini", "--output_dir", str(tmp_path / "mini"), "--repo_id", "me/mini"])
    assert hub.private["me/mini"] and b"KITTI" in hub.repos["me/mini"]["README.md"]
    for name in ("me/unos", "me/bdf"):
        models[name].save_pretrained(tmp_path / name)
        hub.add(name, tmp_path / name)
    expected = [model.predict(*VIEWS) for model in models.values()]
    assert_close([load_stereo(name, "cpu").predict(*VIEWS) for name in models], expected, rtol=2e-4, atol=1e-3)

    torch.save(VIEWS, tmp_path / "views.pt")
    command = [sys.executable, "-c", _WITHOUT_THE_PACKAGE, tmp_path, *models]
    result = subprocess.run(command, env=hub.environment, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert_close(torch.load(tmp_path / "found.pt"), expected, rtol=2e-4, atol=1e-3)


def test_an_original_checkpoint_converts_to_a_folder_with_its_card(tmp_path):
    torch.save({"model_state_dict": golden_weights("unos_flow")}, tmp_path / "unos.pt")
    convert_stereo.main([str(tmp_path / "unos.pt"), "--output_dir", str(tmp_path / "out")])
    converted, original = AutoModel.from_pretrained(tmp_path / "out"), load_stereo(tmp_path / "unos.pt", "cpu")
    assert_close(converted.state_dict(), original.state_dict())
    assert "UnOS" in ModelCard.load(tmp_path / "out/README.md").text
    assert str(tmp_path) not in (tmp_path / "out/config.json").read_text()


@pytest.mark.parametrize("name", ["stereo_mini", "unos", "bridgedepthflow"])
def test_cards_have_hub_metadata(name):
    data = ModelCard.load(ROOT / f"model_cards/{name}.md").data
    assert (data.library_name, data.pipeline_tag) == ("transformers", None) and data.license


def test_the_bundled_model_is_small():
    assert sum(file.stat().st_size for file in BUNDLED.iterdir()) < 10e6


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").write_bytes(b"x" * 99), "Cannot load"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no .safetensors"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: edit_config(folder, volume_widths=[8, 8, 8]), "missing tensors"),
        (lambda folder: edit_config(folder, max_disparity=100), "multiple of 32"),
        (lambda folder: edit_config(folder, format_version=2), "Upgrade apdepth"),
        (lambda folder: edit_config(folder, model_type="dinov2"), "not a stereo model"),
        (lambda folder: edit_config(folder, model_type="other"), "trust_remote_code"),
    ],
)
def test_a_bad_model_is_refused_and_not_replaced(tmp_path, damage, message):
    tiny("mini").save_pretrained(tmp_path)
    damage(tmp_path)
    with pytest.raises((ValueError, OSError), match=message):
        load_stereo(tmp_path)
