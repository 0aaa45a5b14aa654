import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import apdepth
from apdepth.data.rendering.export import export_scenes
from apdepth.mono.building import tiny_pipeline
from apdepth.training.mini.optimiser import ResumableMuon, RunConfig
from apdepth.training.mini.prior_head import HeadOnTokens, disparity_loss
from apdepth.training.mini.views import Source, cache_views, labelled_images

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    export_scenes(folder, count=2, seed=0, photos=[np.full((32, 32, 3), 128, np.uint8)])
    return folder


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_ignores_scale_holes_and_sky_below_zero(seed):
    target = 0.5 + torch.rand(24, 32, generator=torch.Generator().manual_seed(seed))
    prediction = 1.2 * target
    target[:4], prediction[:4] = 0, -1
    target[10:12], prediction[10:12] = torch.nan, 9
    assert disparity_loss(prediction, target) < 0.005
    assert disparity_loss(prediction + 0.5, target) > 0.05
    assert disparity_loss(prediction.abs(), target) > 0.3


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr("apdepth.training.mini.optimiser._SAVE_EVERY", 4)

    def train(folder, stop=None):
        torch.manual_seed(0)
        model = torch.nn.Conv2d(4, 8, 3)
        optimiser = ResumableMuon(model, RunConfig(steps=9, batch_size=1, learning_rate=0.1), tmp_path / folder)
        for step in optimiser.steps():
            if step == stop:
                break
            optimiser.update(model(torch.randn(2, 4, 5, 5)).square().mean())
        return torch.cat([weight.flatten() for weight in model.parameters()])

    whole = train("whole")
    assert not torch.equal(train("broken", stop=6), whole)
    assert torch.equal(train("broken"), whole)


@torch.no_grad()
def test_the_finished_prior_predicts_what_was_trained(scenes, tmp_path):
    pipeline, source = tiny_pipeline(), Source(location=str(scenes))
    pipeline.register_to_config(prior_input_scaling="imagenet")
    pipeline.prior.config.update({"input_patches": 30, "backbone_source": "tiny"})
    views = cache_views(source, pipeline.prior, tmp_path, seed=0)
    head = HeadOnTokens(pipeline.prior, views)
    ((trained, _),) = head(views[:1], draft=False)
    head.finish()
    finished = pipeline._prior_disparity(next(labelled_images(source))[0][None])
    assert_allclose(finished[0, 0], trained.clamp_min(0), atol=0.05 * trained.std())


def test_the_scripts_make_a_bundle_that_converts(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    short = (
        f"steps: 2\nbatch_size: 2\nsources: [{{location: '{scenes}', views: 2}}]\nextends: {ROOT}/training/configs/mini"
    )
    Path("prior.yaml").write_text(f"{short}/prior.yaml\ndraft_steps: 1\ninput_patches: 20\nbfloat16: false\n")
    Path("vae.yaml").write_text(f"{short}/vae.yaml\n")
    for command in [
        "training/train_mini_prior.py --config prior.yaml --output_dir prior",
        "training/train_mini_vae.py --config vae.yaml --output_dir vae",
        "pipelines/build_mini.py --prior prior --vae vae --output_dir start",
        "pipelines/bundle_mini.py start --output_dir bundle",
        "pipelines/convert.py --model bundle --output_dir converted",
    ]:
        monkeypatch.setattr(sys, "argv", command.split())
        runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")
    assert sum(path.stat().st_size for path in Path("bundle").rglob("*.safetensors")) < 15e6
    image = apdepth.read_image(ROOT / "examples/cat.jpg")
    start, converted = (
        apdepth.load(name)(image, processing_resolution=64).prediction for name in ("start", "converted")
    )
    assert_allclose(converted, start, atol=1e-4)
