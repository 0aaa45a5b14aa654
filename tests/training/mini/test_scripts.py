import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from numpy.testing import assert_allclose
from safetensors.torch import load_file
from torch.testing import assert_close

import apdepth
from apdepth.data import open_rows
from apdepth.mono import heads
from apdepth.training.config import read_config
from datasets_scripts.rendering import export
from tests.processes import run_on_two_processes
from training.mini.encode_views import measured_normals

ROOT = Path(__file__).parents[3]


def run_scripts(monkeypatch, *commands):
    for command in commands:
        monkeypatch.setattr(sys, "argv", command.split())
        runpy.run_path(str(ROOT / f"training/mini/{sys.argv[0]}.py"), run_name="__main__")


def test_depth_in_coarse_steps_gives_the_normal_of_its_floor():
    depth = np.tile(1.5 * 500 / (200 + np.arange(200, dtype=np.float32))[:, None], 200)  # The camera looks down.
    exact, stepped = (
        measured_normals(1 / one, 500, blur) for one, blur in [(depth, 0), ((depth * 25).round() / 25, 6)]
    )
    assert exact[..., 1].mean() > 0.8 and (exact * stepped).sum(2).mean() > 0.98


def test_a_prior_and_its_heads_learn_from_stored_views(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(heads, "PATCHES", 300)
    export.export_scenes(Path("scenes"), count=1, seed=0, photos=[np.full((32, 32, 3), 128, np.uint8)], pixels=20_000)
    small = read_config("prior/mini", dict)["backbone"]
    changes = {
        "prior/open": f"backbone: {small}\ntapped_blocks: [2, 4, 6, 8]\nstored_views: [{{location: views}}]",
        "open/camera": "sources: [{location: views}]",
        "open/normals": "prior: prior\nlearning_rate: 1e-2\nsources: [{location: views}]",
        "heads/normals_real": "prior: prior\ninitial_head: normals\nlearning_rate: 1e-9\nsources: [{location: views}]",
    }
    for name, change in changes.items():
        short = "max_train_steps: 25\ntrain_batch_size: 1\nlr_warmup_steps: 1\nmixed_precision: 'no'"
        Path(f"{Path(name).name}.yaml").write_text(f"extends: {ROOT}/training/configs/{name}.yaml\n{short}\n{change}\n")
    run_scripts(
        monkeypatch,
        "encode_views scenes --config open.yaml --patches 300 --output_dir views",
        "train_prior --config open.yaml --output_dir prior",
        "train_head --config camera.yaml --output_dir camera",
        "train_head --config normals.yaml --output_dir normals",
        "train_head --config normals_real.yaml --max_train_steps 2 --output_dir later",
        "bundle_heads --camera camera --normals later --priors open=prior --output_dir heads",
    )
    assert_close(*(load_file(f"{run}/head.safetensors") for run in ("later", "normals")), rtol=2e-3, atol=1e-3)
    monkeypatch.setattr(heads, "heads_file", lambda _: "heads/heads.safetensors")
    prior, view = apdepth.load_prior("prior"), load_file("views/000000.safetensors")
    image = torch.tensor(open_rows("scenes")[0]["image"]).movedim(-1, 0)[None] / 255
    with torch.no_grad():
        focal_length, _, normals = heads.Heads(prior, "open", "normals")(image)
        disparity = heads.look(prior, image, 300, with_disparity=True)[2]
    assert_close(focal_length.log(), view["log_focal"], rtol=0, atol=0.3)
    assert np.corrcoef(disparity.flatten(), view["true_disparity"].flatten())[0, 1] > 0.5
    assert (normals[0] * view["normals"]).sum(0).mean() > 1.1 * view["normals"][2].float().mean()


def test_the_scripts_make_a_bundle_that_predicts_as_the_trained_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export.export_scenes(Path("scenes"), count=2, seed=0, photos=[np.full((32, 32, 3), 128, np.uint8)], pixels=20_000)
    changes = {
        "prior/rooms": "patch_counts: [20]\ninput_patches: 20\nsources: [{location: scenes}]",
        "prior/mini": "patch_counts: [20]\ninput_patches: 20\nlora_first_block: 11\ninitial_head: teacher\n"
        "sources: [{location: taught}]",
        "mini/vae": "sources: [{location: scenes}]",
        "mini/unet": "patch_sizes: [32, 48]\npretrained_model_name_or_path: start\n"
        "sources: [{location: scenes, estimated_share: 0.5}]",
    }
    for name, change in changes.items():
        parent = ROOT / f"training/configs/{name}.yaml"
        short = "max_train_steps: 2\ntrain_batch_size: 2\ndataloader_num_workers: 0"
        Path(parent.name).write_text(f"extends: {parent}\n{short}\n{change}\n")
    run_scripts(
        monkeypatch,
        "train_prior --config rooms.yaml --output_dir teacher",
        "label_photos --teacher teacher --photos scenes --output_dir taught",
        "train_prior --config mini.yaml --output_dir prior",
        "train_vae --config vae.yaml --output_dir vae",
        "assemble --prior prior --vae vae --output_dir start",
        "train_unet --config unet.yaml --output_dir unet",
        "bundle unet --output_dir bundle",
    )
    shared = ["--config", "unet.yaml", "--effective_batch_size", "4", "--max_train_steps", "1", "--output_dir"]
    run_on_two_processes("training.mini.train_unet", *shared, "two")
    run_scripts(monkeypatch, " ".join(["train_unet", *shared, "one"]))
    assert_close(
        *(load_file(f"{run}/checkpoint-1/optimizer.safetensors") for run in ("two", "one")), rtol=1e-3, atol=1e-6
    )
    assert sum(path.stat().st_size for path in Path("bundle").rglob("*.safetensors")) < 15e6
    image = apdepth.read_image(ROOT / "examples/cat.jpg")
    trained = apdepth.load("unet")(image, processing_resolution=64).prediction
    assert_allclose(apdepth.load("bundle")(image, processing_resolution=64).prediction, trained, atol=2e-3)
