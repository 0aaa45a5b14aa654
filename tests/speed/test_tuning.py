import copy

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL, AutoencoderTiny
from numpy.testing import assert_allclose
from peft import LoraConfig

import apdepth
from apdepth.mono.building import tiny_pipeline
from apdepth.speed import bands, kernels, layers
from apdepth.speed.blocks import TUNED_BLOCKS
from apdepth.speed.tuning import tune

IMAGE = np.random.default_rng(0).integers(0, 256, (45, 75, 3), dtype=np.uint8)
needs_winograd = pytest.mark.skipif(not torch._nnpack_available(), reason="this build of torch has no NNPACK")


@pytest.fixture
def winograd_calls(monkeypatch):
    """Sends even tiny layers through Winograd, in many bands, whether or not that is faster here."""
    calls = []
    monkeypatch.setattr(kernels, "winograd_wins", lambda: True)
    monkeypatch.setattr(layers, "_WINOGRAD_CHANNELS", 8)
    monkeypatch.setattr(layers, "_WINOGRAD_PIXELS", 1)
    monkeypatch.setattr(layers, "_BANDED_CHANNELS", 8)
    monkeypatch.setattr(bands, "_BAND_PIXELS", 200)
    monkeypatch.setattr(bands, "winograd", lambda *inputs: calls.append(1) or kernels.winograd(*inputs))
    return calls


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny_pipeline().save_pretrained(folder)
    return folder


@needs_winograd
@pytest.mark.parametrize("seed", range(8))
@torch.no_grad()
def test_a_tuned_vae_equals_the_plain_one_at_any_size(winograd_calls, seed):
    torch.manual_seed(seed)
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    plain = AutoencoderKL(block_out_channels=(8, 16), norm_num_groups=4, **blocks).eval()
    for weight in plain.parameters():
        weight += 0.05 * torch.randn_like(weight)
    tuned = copy.deepcopy(plain)
    tune(tuned, TUNED_BLOCKS)
    # Raw disparity has a large mean and a small spread, which a careless variance would lose.
    image = torch.randn(seed % 3 + 1, 3, *torch.randint(2, 50, (2,))) + 100 * (seed % 2)
    assert_allclose(tuned(image).sample, plain(image).sample, atol=1e-3)
    assert winograd_calls


@needs_winograd
@pytest.mark.parametrize("dilation", [2, 3, 4])
@torch.no_grad()
def test_a_dilated_layer(winograd_calls, dilation):
    layer, maps = torch.nn.Conv2d(8, 9, 3, padding=dilation, dilation=dilation), torch.randn(2, 8, 18, 23)
    expected = layer(maps)
    tune(layer)
    assert_allclose(layer(maps), expected, atol=1e-4)
    assert winograd_calls


@needs_winograd
def test_a_tuned_pipeline_takes_a_lora_and_saves_plain_weights(folder, winograd_calls, tmp_path):
    tuned, plain = (apdepth.load(folder, device="cpu", tuned=choice) for choice in (True, False))
    before = plain(IMAGE).prediction
    assert not winograd_calls
    assert_allclose(tuned(IMAGE).prediction, before, atol=2e-4)
    assert winograd_calls
    for pipeline in (tuned, plain):
        torch.manual_seed(0)
        pipeline.unet.add_adapter(
            LoraConfig(r=2, target_modules=["conv1", "conv", "to_q", "to_v"], init_lora_weights=False)
        )
    adapted = plain(IMAGE).prediction
    assert np.abs(adapted - before).mean() > 0.01
    assert_allclose(tuned(IMAGE).prediction, adapted, atol=2e-4)
    tuned.fuse_lora()
    tuned.unload_lora_weights()
    tuned.save_pretrained(tmp_path)
    for pipeline in (tuned, apdepth.load(tmp_path, device="cpu", tuned=False)):
        assert_allclose(pipeline(IMAGE).prediction, adapted, atol=2e-4)


def test_training_uses_the_stock_kernels(folder, winograd_calls):
    pipeline = apdepth.load(folder, device="cpu")
    pipeline.decode(torch.randn(1, 4, 4, 4)).sum().backward()
    assert pipeline.vae.decoder.mid_block.resnets[0].conv1.weight.grad.abs().sum() > 0
    assert not winograd_calls


@pytest.mark.parametrize("fault", ["missing", "wrong", "slow"])
def test_a_kernel_that_does_not_help_is_not_used(monkeypatch, fault):
    def kernel(image, weight, _):
        if fault == "missing":
            raise RuntimeError("not built")
        return torch.nn.functional.conv2d(image, weight, padding=(0, 1)) + (fault == "wrong")

    seconds = iter([2, 1] * 7 if fault == "slow" else [1, 2] * 7)
    monkeypatch.setattr(kernels, "winograd", kernel)
    monkeypatch.setattr(kernels, "_seconds", lambda _: next(seconds))
    assert not kernels.winograd_wins.__wrapped__()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@torch.no_grad()
def test_the_tuned_linear_layer(folder, monkeypatch):
    monkeypatch.setattr(kernels, "onednn_linear_wins", lambda: True)
    monkeypatch.setattr(layers, "_LARGE_PRODUCT", 1)
    layer, tokens = torch.nn.Linear(24, 10), torch.randn(2, 24, 7).mT
    expected = layer(tokens)
    tune(layer)
    assert_allclose(layer(tokens), expected, atol=1e-5)
    tuned, plain = (apdepth.load(folder, device="cpu", tuned=choice).predict_prior(IMAGE) for choice in (True, False))
    assert_allclose(tuned, plain, atol=1e-5)


def test_int8_is_close_and_follows_the_weights(folder):
    exact, rough = (apdepth.load(folder, device="cpu", int8=choice) for choice in (False, True))
    for _ in range(2):
        expected = exact.predict_prior(IMAGE)
        assert 0 < np.abs(rough.predict_prior(IMAGE) - expected).mean() < 0.1 * expected.std()
        for pipeline in (exact, rough):
            with torch.no_grad():
                for module in pipeline.prior.modules():
                    if isinstance(module, torch.nn.Linear):
                        module.weight.neg_()


@torch.no_grad()
def test_a_tiny_decoder_reads_the_unets_latent(folder, tmp_path):
    tiny, latent = AutoencoderTiny(num_decoder_blocks=(1, 0, 0, 0)), torch.randn(1, 4, 3, 3)
    tiny.save_pretrained(tmp_path)
    decoded = apdepth.load(folder, device="cpu", tiny_decoder=tmp_path).decode(latent)
    assert_allclose(decoded, tiny.decode(latent).sample.mean(1, keepdim=True), atol=1e-5)
