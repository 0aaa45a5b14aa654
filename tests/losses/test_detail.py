import pytest
import torch

from apdepth.losses import detail_loss, drift_loss


def test_detail_ignores_an_offset_and_holes_and_sees_a_moved_edge():
    target, mask = torch.zeros(1, 1, 64, 80), torch.ones(1, 1, 64, 80, dtype=torch.bool)
    target[..., 40:], mask[..., :9, :] = 1, False
    prediction = (target + 0.3).where(mask, torch.nan).requires_grad_()
    loss = detail_loss(prediction, target, mask)
    loss.backward()
    assert loss < 1e-6
    assert prediction.grad.isfinite().all()
    assert detail_loss(target.roll(2, -1), target, mask) > 0.04
    assert detail_loss(prediction, target, torch.zeros_like(mask)) == 0


def test_drift_sees_an_offset_and_ignores_fine_detail():
    prior = torch.randn(2, 3, 16, 24)
    assert drift_loss(prior + 0.2, prior) == pytest.approx(0.2)
    assert drift_loss(prior + (-1.0) ** torch.arange(24), prior) < 1e-6
