import pytest
import torch
from torch.testing import assert_close

from apdepth.losses import disparity_loss


def random_maps(seed, count=1):
    return 0.5 + torch.rand(count, 24, 32, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("seed", range(3))
def test_scale_holes_and_sky_below_zero_cost_nothing(seed):
    target = random_maps(seed)
    prediction = 1.2 * target
    target[:, :4], prediction[:, :4] = 0, -1
    target[:, 10:12], prediction[:, 10:12] = torch.nan, 9
    assert disparity_loss(prediction, 1e-3 * target) < 0.005
    assert disparity_loss(prediction + 0.5, target) > 0.05
    assert disparity_loss(prediction.abs(), target) > 0.3


def test_the_sky_is_pushed_a_margin_below_zero_and_no_further():
    target = torch.ones(4, 8, 8).index_fill(1, torch.arange(4), 0)
    losses = disparity_loss(target.where(target > 0, torch.tensor([-0.1, -0.2, -0.4, -5])[:, None, None]), target)
    assert losses[0] > losses[1] > losses[2] == losses[3]


def test_only_exact_labels_teach_fine_detail():
    target = torch.ones(2, 32, 32)
    stripes = target.index_fill(2, torch.arange(1, 32, 2), 1.2)
    exact, coarse = disparity_loss(stripes, target, torch.tensor([True, False]))
    assert exact > 2 * coarse > 0


def test_images_of_a_batch_are_independent_even_without_labels():
    prediction, target = random_maps(0, 4).requires_grad_(), random_maps(1, 4)
    target[1], target[2], target[3, :9] = torch.nan, 0, torch.nan
    losses = disparity_loss(prediction, target)
    assert_close(losses, torch.cat([disparity_loss(prediction[[index]], target[[index]]) for index in range(4)]))
    losses.sum().backward()
    assert prediction.grad.isfinite().all()
    assert [bool(gradient.any()) for gradient in prediction.grad] == [True, False, False, True]
