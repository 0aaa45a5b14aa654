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
from apdepth.mono.loading import BUNDLED
from apdepth.mono.priors import save_head
from apdepth.training.mini.architecture import assemble, new_vae
from apdepth.training.mini.prior_head import HeadOnTokens, disparity_loss
from apdepth.training.mini.prior_lora import PriorWithLora, roll
from apdepth.training.mini.skies import plain_sky_view
from apdepth.training.mini.views import CachedSource, LabelledImages, cache_views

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


def test_a_sky_margin_pushes_on_below_zero_and_then_stops():
    target = torch.ones(8, 8).index_fill(0, torch.arange(4), 0)
    losses = [disparity_loss(target.where(target > 0, sky), target, sky_margin=0.6) for sky in (-0.1, -0.4, -0.7, -5)]
    assert losses[0] > losses[1] > losses[2] == losses[3]


def test_a_plain_sky_is_smooth_and_needs_a_sky():
    generator = torch.Generator().manual_seed(0)
    image, disparity = torch.rand(3, 80, 100, generator=generator) * 2 - 1, torch.ones(1, 80, 100)
    with pytest.raises(ValueError, match="show sky"):
        plain_sky_view(np.random.default_rng(0), [(image, disparity)])
    disparity[:, :32] = 0
    view, labels = plain_sky_view(np.random.default_rng(0), [(image, disparity)])
    assert view.shape[1:] == labels.shape[1:]
    assert not labels[:, :32].any()
    assert view[:, :24].diff().abs().mean() < 0.03 < view[:, 40:].diff().abs().mean()


@torch.no_grad()
def test_the_finished_prior_predicts_what_was_trained(scenes, tmp_path):
    pipeline, source = tiny_pipeline(), CachedSource(location=str(scenes))
    pipeline.register_to_config(prior_input_scaling="imagenet")
    pipeline.prior.config.update({"input_patches": 30, "backbone_source": "tiny"})
    views = cache_views(source, pipeline.prior, tmp_path, seed=0)
    head = HeadOnTokens(pipeline.prior, torch.cat([view.tokens().flatten(1, 2) for view in views], 1))
    ((trained, _),) = head(views[:1], draft=False)
    head.finish()
    finished = pipeline._prior_disparity(LabelledImages(source)[0][0][None])
    assert_allclose(finished[0, 0], trained.clamp_min(0), atol=0.05 * trained.std())


@torch.no_grad()
def test_a_lora_starts_as_the_prior_and_is_stored_as_it_was_trained(scenes, tmp_path):
    torch.manual_seed(0)
    view, prior = LabelledImages(CachedSource(location=str(scenes)))[0], apdepth.load_prior(BUNDLED / "prior")
    prior.config.input_patches = 20

    def disparity(prior):
        return assemble(prior, new_vae())._prior_disparity(view[0][None])[0, 0]

    before = disparity(prior)
    model = PriorWithLora(prior, rank=2, first_block=8, sample=[view[0]])
    assert_allclose(model([view], draft=False)[0][0], before, atol=0.01 * before.std())
    for name, weight in model.named_parameters():
        weight += 0.2 * torch.randn_like(weight) * ("lora_B" in name)
    trained = model([view], draft=False)[0][0]
    assert (trained - before).std() > 0.1 * before.std()
    model.finish()
    save_head(prior, tmp_path)
    assert_allclose(disparity(apdepth.load_prior(tmp_path)), trained, atol=0.05 * trained.std())

    prior.backbone.encoder.layer[0].mlp.fc1.weight *= 1.01
    with pytest.raises(ValueError, match="more than a LoRA of rank"):
        save_head(prior, tmp_path)


@pytest.mark.parametrize("angle", [-0.3, 0.1])
def test_a_rolled_view_keeps_its_labels_in_place_and_its_circles_round(angle):
    y, x = np.indices((90, 150))
    disc = torch.tensor(np.hypot(y - 44.5, x - 95) < 15).float()[None]
    image, disparity = roll(disc.expand(3, -1, -1), disc, angle)
    assert (image[:1] - disparity).abs().max() < 0.8
    inside = disparity[0].nonzero().numpy()
    assert inside[:, 0].std() == pytest.approx(inside[:, 1].std(), rel=0.03)
    down, across = inside.mean(0) - (44.5, 74.5)
    assert -np.arctan2(down, across) == pytest.approx(angle, abs=0.02)


def test_the_scripts_make_a_bundle_that_converts(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    changes = {
        "prior": "draft_steps: 1\ninput_patches: 20\nbfloat16: false",
        "prior_lora": "draft_steps: 0\nfirst_block: 11\nbfloat16: false",
        "vae": "",
        "unet": f"patch_sizes: [32, 48]\nbfloat16: false\nsources: [{{location: '{scenes}', estimate: true}}]",
    }
    for name, change in changes.items():
        sources = "" if "sources" in change else f"sources: [{{location: '{scenes}'}}]"
        parent = ROOT / f"training/configs/mini/{name}.yaml"
        Path(f"{name}.yaml").write_text(f"extends: {parent}\nsteps: 2\nbatch_size: 2\n{sources}\n{change}\n")
    for command in [
        "training/train_mini_prior.py --config prior.yaml --output_dir prior",
        "training/adapt_mini_prior.py --config prior_lora.yaml --prior prior --output_dir prior_lora",
        "training/train_mini_vae.py --config vae.yaml --output_dir vae",
        "pipelines/build_mini.py --prior prior_lora --vae vae --output_dir start",
        "training/train_mini_unet.py --config unet.yaml --model start --output_dir unet",
        "pipelines/bundle_mini.py unet --output_dir bundle",
        "pipelines/convert.py --model bundle --output_dir converted",
    ]:
        monkeypatch.setattr(sys, "argv", command.split())
        runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")
    assert sum(path.stat().st_size for path in Path("bundle").rglob("*.safetensors")) < 15e6
    image = apdepth.read_image(ROOT / "examples/cat.jpg")
    trained, converted = (
        apdepth.load(name)(image, processing_resolution=64).prediction for name in ("unet", "converted")
    )
    assert_allclose(converted, trained, atol=2e-3)
