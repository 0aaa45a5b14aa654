from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import RepoCard
from transformers import AutoModel

import apdepth
from apdepth.mono.building import tiny_pipeline
from apdepth.mono.publishing import export_pipeline
from apdepth.stereo.publishing import export_model
from pipelines.publish import main as publish

ROOT = Path(__file__).parents[1]


def test_a_pipeline(hub, tmp_path):
    export_pipeline(tiny_pipeline(), tmp_path, ROOT / "model_cards/apdepth.md")
    publish([str(tmp_path), "user/depth", "--public"])
    assert not hub.private["user/depth"]
    assert apdepth.load("user/depth").config.prior_size == "width-32"


def test_a_stereo_model(hub, tmp_path):
    model = apdepth.load_stereo(device="cpu")
    export_model(model, tmp_path, "# Card")
    publish([str(tmp_path), "user/stereo"])
    assert hub.private["user/stereo"]
    pairs = zip(AutoModel.from_pretrained("user/stereo").parameters(), model.parameters(), strict=True)
    assert all(np.array_equal(first.detach(), second.detach()) for first, second in pairs)


def test_a_metric(hub):
    with pytest.raises(ValueError, match="your-name/depth_metrics"):
        publish([str(ROOT / "metrics/depth_metrics"), "user/other"])
    publish([str(ROOT / "metrics/depth_metrics"), "user/depth_metrics"])
    assert set(hub.repos["user/depth_metrics"]) == {"README.md", "depth_metrics.py"}


def test_the_space_takes_the_package_and_the_examples(hub):
    publish([str(ROOT / "spaces"), "user/demo"])
    files = hub.repos["user/demo"]
    assert {"app.py", "handlers.py", "requirements.txt", "examples/pan.mp4", "apdepth/mono/loading.py"} < set(files)
    assert {path.relative_to(ROOT).as_posix() for path in (ROOT / "apdepth").rglob("*.safetensors")} < set(files)
    assert not [name for name in files if "__pycache__" in name]
    assert RepoCard(files["README.md"].decode()).data["app_file"] == "app.py"


@pytest.mark.parametrize("path", sorted((ROOT / "model_cards").glob("*.md")), ids=lambda path: path.name)
def test_a_card_has_hub_metadata(path):
    data = RepoCard.load(path).data
    assert data["pipeline_tag"] == "depth-estimation"
    assert data["library_name"] in ("diffusers", "transformers")
    assert data["license"] in ("other", "apache-2.0", "cc-by-nc-sa-4.0", "cc-by-nc-sa-3.0")
