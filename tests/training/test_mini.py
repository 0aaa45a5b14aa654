import runpy
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import apdepth
from apdepth.data.rendering import export

ROOT = Path(__file__).parents[2]


def test_the_scripts_make_a_bundle_that_converts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(export, "_SIZES", [(120, 160)])
    export.export_scenes(Path("scenes"), count=2, seed=0, photos=[np.full((32, 32, 3), 128, np.uint8)])
    changes = {
        "prior/rooms": "patch_counts: [20]\ninput_patches: 20\nsources: [{location: scenes}]",
        "prior/mini": "patch_counts: [20]\ninput_patches: 20\nlora_first_block: 11\ninitial_head: teacher\n"
        "sources: [{location: taught}]",
        "mini/vae": "workers: 0\nsources: [{location: scenes}]",
        "mini/unet": "patch_sizes: [32, 48]\nworkers: 0\nsources: [{location: scenes, estimated_share: 0.5}]",
    }
    for name, change in changes.items():
        parent = ROOT / f"training/configs/{name}.yaml"
        Path(parent.name).write_text(f"extends: {parent}\nsteps: 2\nbatch_size: 2\n{change}\n")
    for command in [
        "training/train_prior.py --config rooms.yaml --output_dir teacher",
        "datasets_scripts/label_photos.py --teacher teacher --photos scenes --output_dir taught",
        "training/train_prior.py --config mini.yaml --output_dir prior",
        "training/train_mini_vae.py --config vae.yaml --output_dir vae",
        "pipelines/build_mini.py --prior prior --vae vae --output_dir start",
        "training/train_mini_unet.py --config unet.yaml --model start --output_dir unet",
        "pipelines/bundle_mini.py unet --output_dir bundle",
        "pipelines/convert.py --model bundle --output_dir converted",
    ]:
        monkeypatch.setattr(sys, "argv", command.split())
        runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")
    assert sum(path.stat().st_size for path in Path("bundle").rglob("*.safetensors")) < 15e6
    image = apdepth.read_image(ROOT / "examples/cat.jpg")
    trained = apdepth.load("unet")(image, processing_resolution=64).prediction
    assert_allclose(apdepth.load("converted")(image, processing_resolution=64).prediction, trained, atol=2e-3)
