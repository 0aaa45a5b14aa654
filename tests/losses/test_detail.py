import pytest
import torch

from apdepth.losses import detail_loss, drift_loss, edge_loss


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


def test_edges_must_be_sharp_in_place_and_the_right_way_round():
    columns, mask = torch.arange(40.0).expand(1, 1, 32, -1), torch.ones(1, 1, 32, 40, dtype=torch.bool)
    target, blurred = (columns >= 20).float(), ((columns - 14.5) / 10).clamp(0, 1)
    assert edge_loss(target + 0.3, target, mask) < 1e-6
    assert 0.5 < edge_loss(blurred, target, mask) < edge_loss((columns >= 22).float(), target, mask)
    assert edge_loss(-target, target, mask) > 0.95
    assert edge_loss(blurred.mT, target.mT, mask.mT) == pytest.approx(edge_loss(blurred, target, mask))


def test_the_rim_of_a_hole_is_no_edge():
    mask = torch.rand(2, 1, 16, 16, generator=torch.Generator().manual_seed(0)) > 0.3
    prediction = torch.ones(2, 1, 16, 16).where(mask, torch.nan).requires_grad_()
    loss = edge_loss(prediction, torch.zeros_like(prediction), mask)
    loss.backward()
    assert loss == 0
    assert prediction.grad.isfinite().all()
    assert edge_loss(prediction, prediction.detach(), torch.zeros_like(mask)) == 0
