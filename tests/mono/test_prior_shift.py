import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline
from numpy.testing import assert_allclose

import apdepth
from apdepth import ApDepthPipeline
from apdepth.data import load_depth_dataset
from apdepth.mono.building import tiny_pipeline
from apdepth.mono.checkpoints import save_without_prior
from apdepth.mono.pipeline_apdepth import remove_shift
from benchmarks.prior_shift import measure
from training.mini.sources import disparity_to_depth


def street():
    """1x1x90x120 disparity: sky above a road from 60 m to 4 m, with a car on it."""
    disparity = torch.cat([torch.zeros(30), torch.linspace(1 / 60, 1 / 4, 60)])[:, None].repeat(1, 120)
    disparity[40:70, 20:50] = disparity[70, 0]
    return disparity[None, None]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sky_is_shifted", [True, False])
def test_the_shift_is_found_despite_a_flawed_reference(seed, sky_is_shifted):
    generator, truth = torch.Generator().manual_seed(seed), street()
    reference = truth * (1 + 0.1 * torch.randn(truth.shape, generator=generator))
    reference[..., 30:55, 80:] = 0.2  # Something that is not there.
    scale, shift = 10.0 ** (2 * seed - 3), 0.1 * seed - 0.05
    shifted = scale * (truth + shift)
    given = shifted if sky_is_shifted else shifted * (truth > 0) if shift > 0 else shifted.relu()
    seen = given != 0
    assert_allclose(remove_shift(given, 7 * reference)[seen] / scale, truth[seen], atol=0.005)


def test_each_image_of_a_batch_has_its_own_shift():
    truth = street().repeat(2, 1, 1, 1)
    assert_allclose(remove_shift(truth + torch.tensor([1.0, 9.0]).view(2, 1, 1, 1), truth), truth, atol=0.002)


@pytest.mark.parametrize("reference", [0 * street(), 0 * street() + 3, 1 - street(), torch.ones(1, 1, 1, 1)])
def test_a_useless_reference_keeps_the_order(reference):
    depth = disparity_to_depth(remove_shift(street() + 5, reference), true_zero=True)[0, 0, :, 100]
    assert (depth.diff() <= 0).all()
    assert depth[0] - depth[-1] > 1.9


@pytest.mark.parametrize("level", [0.0, 3.0])
def test_a_constant_prior_gives_constant_depth(level):
    depth = disparity_to_depth(remove_shift(torch.full((1, 1, 20, 20), level), street()), true_zero=True)
    assert depth.min() == depth.max()
    assert depth.abs().max() <= 1.001


def test_overflow_in_the_reference_is_passed_on():
    reference = street()
    reference[..., 50, 50] = torch.inf
    assert remove_shift(street(), reference).isnan().all()


@pytest.fixture
def guided(tmp_path, monkeypatch):
    """A tiny pipeline, loaded with a prior that has no true zero. The bundled reference is a tiny one too."""
    own, foreign = tiny_pipeline(), tiny_pipeline(seed=1).prior
    own.prior.config.update({"true_zero_disparity": True, "input_patches": 20})
    foreign.config.input_patches = 30
    own.register_to_config(prior_input_scaling="imagenet", prior_output_scaling="depth")
    own.save_pretrained(tmp_path / "mini")
    monkeypatch.setattr("apdepth.mono.loading.WEIGHTS", tmp_path)
    return apdepth.load(tmp_path / "mini", foreign, "cpu")


def test_the_reference_is_saved_with_the_pipeline_and_its_checkpoints(guided, image, tmp_path):
    expected = guided(image).prediction
    guided.save_pretrained(tmp_path / "saved")
    save_without_prior(guided, tmp_path / "checkpoint")
    assert apdepth.load(tmp_path / "saved", tmp_path / "mini/prior").reference_prior is None
    shutil.rmtree(tmp_path / "mini")
    for pipeline in (
        apdepth.load(tmp_path / "saved", device="cpu"),
        apdepth.load(tmp_path / "checkpoint", guided.prior, "cpu"),
        DiffusionPipeline.from_pretrained(tmp_path / "saved", trust_remote_code=True),
    ):
        assert_allclose(pipeline(image).prediction, expected, atol=1e-3)
    unguided = ApDepthPipeline.from_pretrained(tmp_path / "saved", reference_prior=None)
    assert np.abs(unguided(image).prediction - expected).mean() > 0.005

    shutil.rmtree(tmp_path / "saved/reference_prior")
    with pytest.raises(FileNotFoundError, match="reference_prior"):
        apdepth.load(tmp_path / "saved")


def test_a_pipeline_that_had_no_reference_gains_none(guided, tmp_path):
    guided.register_modules(reference_prior=None)
    guided.save_pretrained(tmp_path / "saved")
    assert apdepth.load(tmp_path / "saved").reference_prior is None

    old = apdepth.load("mini-0.2", guided.prior, "cpu")
    old.register_to_config(format_version=2)  # As training does when it continues an old run.
    save_without_prior(old, tmp_path / "checkpoint")
    assert apdepth.load(tmp_path / "checkpoint", guided.prior).reference_prior is old.reference_prior is None


def test_true_disparity_keeps_its_geometry_outdoors(real_data):
    rows = load_depth_dataset(real_data / "val/mono", only_sources=["kitti2015"]).select([0])
    estimated, with_sky, assumed, _ = measure(rows)["kitti2015"][0]
    assert max(estimated, with_sky) < 0.08 < assumed


def test_a_guided_prior_gives_disparity_without_waiting_for_the_device(guided, image, monkeypatch):
    assert guided.has_true_zero
    result = guided(image, output_disparity=True)
    assert np.corrcoef(result.prediction.ravel(), result.disparity.ravel())[0, 1] < -0.5
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It does not know the meta device.
    # Meta tensors have no values, so any branch on one raises.
    assert guided.to("meta").depth_and_disparity(torch.empty(2, 3, 40, 56, device="meta")).shape == (2, 2, 40, 56)
