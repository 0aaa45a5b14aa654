import pytest
import torch

from apdepth import losses
from tests.losses.goldens import VALUES, assert_golden, case, tensor

MASKED = [losses.mse_loss, losses.l1_loss, losses.gradient_loss, losses.latent_fft_loss, losses.sdwt_loss]


@pytest.mark.parametrize("name", VALUES["gradient_loss"])
def test_gradient_loss_golden(name):
    maps = case(f"in.{name}")
    assert_golden(losses.gradient_loss(*maps), VALUES["gradient_loss"][name], [(maps[0], f"gradient_loss.{name}.grad")])


@pytest.mark.parametrize("name", VALUES["fft"])
def test_fft_golden(name):
    maps = case(f"fft.{name}")
    assert_golden(losses.latent_fft_loss(*maps), VALUES["fft"][name], [(maps[0], f"fft.{name}.grad")])


def test_fft_is_blind_to_sign_and_shift():
    latent = tensor("fft.even.target")
    everywhere = torch.ones_like(latent[:, :1], dtype=torch.bool)
    assert losses.latent_fft_loss(-latent.roll(3, -1), latent, everywhere) < 1e-5


def test_latent_masks_golden():
    valid_cells, far_cells = losses.latent_masks(tensor("far.valid"), tensor("far.far"), 8)
    assert valid_cells.equal(tensor("far.latent_valid")) and far_cells.equal(tensor("far.latent_added"))


@pytest.mark.parametrize("loss", MASKED)
@pytest.mark.parametrize("valid_share", [0, 0.05, 0.7])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (14, 19)])
def test_nothing_outside_the_mask_matters(loss, valid_share, size):
    torch.manual_seed(0)
    prediction, target = torch.randn(2, 3, 1, *size)
    mask = torch.rand_like(target) < valid_share
    results = []
    for predicted, wanted in [(0, 0), (torch.inf, torch.nan), (torch.nan, -torch.inf)]:
        source = prediction.where(mask, predicted).requires_grad_()
        value = loss(source, target.where(mask, wanted), mask)
        value.backward()
        assert value.isfinite() and source.grad.isfinite().all() and not source.grad[~mask].any()
        results.append((value, source.grad))
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("loss", MASKED)
def test_half_precision_is_lifted(loss):
    prediction, target, mask = case("in.odd")
    rounded = prediction.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        value = loss(rounded, target, mask)
    assert value.dtype == torch.float32 and value == loss(rounded.float(), target, mask)


@pytest.mark.parametrize("loss", MASKED)
def test_wrong_shapes_and_masks_are_refused(loss):
    prediction, target, mask = case("in.odd")
    with pytest.raises(ValueError, match="BxCxHxW"):
        loss(prediction, target[:1], mask)
    with pytest.raises(ValueError, match="boolean"):
        loss(prediction, target, mask.float())
