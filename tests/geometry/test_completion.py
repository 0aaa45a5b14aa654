import numpy as np
import pytest
from numpy.testing import assert_allclose

from apdepth import complete_depth, points_of

ROWS, COLUMNS = np.mgrid[:60, :80]
IN_BOX = (abs(ROWS - 30) < 15) & (abs(COLUMNS - 30) < 15)
TRUTH = np.where(IN_BOX, 1.5, 6 - ROWS / 20).astype(np.float32)
# A prediction with a smooth error, and with the box at the wrong distance.
RELATIVE = TRUTH * (1 + 0.15 * np.sin(COLUMNS / 15)) * np.where(IN_BOX, 1.3, 1) / 7 - 0.1


def sample(count, seed, wrong_share=0.0):
    rng = np.random.default_rng(seed)
    points = rng.permutation(points_of(TRUTH))[:count]
    wrong = int(count * wrong_share)
    points[:wrong, 2] *= rng.choice([0.3, 0.6, 1.7, 10], wrong)
    return points, wrong


@pytest.mark.parametrize("count", [3, 50, 2000])
def test_an_exact_prediction_is_recovered(count):
    points = np.vstack([[[30, 30, 1.5], [0, 0, 6]], sample(count - 2, 0)[0]])
    assert_allclose(complete_depth(TRUTH / 9 + 0.2, points).depth, TRUTH, rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("count", [100, 1500])
def test_points_are_honored_and_wrong_ones_dropped(count, seed):
    points, wrong = sample(count, seed, wrong_share=0.1)
    result = complete_depth(RELATIVE, points)
    assert not result.inliers[:wrong].any()
    assert result.inliers[wrong:].mean() > 0.9
    assert result.residual < 0.01 < 0.05 < result.fit_residual
    errors = np.abs(result.depth / TRUTH - 1)
    assert errors.mean() < 0.025
    assert errors[16:45, 16].mean() < 0.08  # The wall's correction would put the box's rim 30% off.


def test_a_large_map_is_corrected_in_place():
    truth = np.linspace(2, 5, 900, dtype=np.float32) * np.linspace(1, 1.5, 700, dtype=np.float32)[:, None]
    points = points_of(truth)[::4999]
    assert np.abs(complete_depth(np.sqrt(truth), points).depth / truth - 1).mean() < 0.002


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([[1, 1, 2], [5, 5, 3]], "too few points"),
        ([[1, 1, 2]] * 5, "too few points"),
        ([[1, 1, 2], [5, 5, 3], [80, 5, 3]], "outside the 80x60 image"),
        ([[1, 1, 2], [5, 5, 3], [5, -1, 3]], "outside"),
        ([[1, 1, 2], [5, 5, 3], [9, np.nan, 2]], "finite"),
        (points_of(1 / TRUTH)[::37], "not disparity"),
        (TRUTH[:, :2], "Nx3"),
    ],
)
def test_bad_points_are_named(points, message):
    with pytest.raises(ValueError, match=message):
        complete_depth(RELATIVE, points)
