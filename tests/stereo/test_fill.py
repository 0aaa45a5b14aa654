"""Filling, on made-up maps whose truth is known."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from apdepth.errors import InputError
from apdepth.stereo.fill import fill_disparity

HEIGHT, WIDTH = 120, 240
PLAIN, CARD = np.s_[30:90, 40:110], np.s_[40:80, 160:200]


def wall_with_a_plain_patch(rng):
    truth = np.tile(np.linspace(8, 16, WIDTH, dtype=np.float32), (HEIGHT, 1))
    right = 128 + 150 * gaussian_filter(rng.normal(size=(HEIGHT, WIDTH)), 1)
    right[25:95, 20:110] = 128
    return truth, right


def views(right, disparity):
    columns = np.arange(WIDTH)
    left = [np.interp(columns - shifts, columns, row) for row, shifts in zip(right, disparity, strict=True)]
    return [Image.fromarray(np.uint8(np.clip(view, 0, 255))).convert("RGB") for view in (left, right)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("confidence", [0, 0.9])
def test_blotches_on_a_plain_wall_go_whatever_the_monocular_scale_and_shift(seed, confidence):
    rng = np.random.default_rng(seed)
    truth, right = wall_with_a_plain_patch(rng)
    matched, confidences = truth.copy(), np.ones_like(truth)
    matched[PLAIN] += 25 * gaussian_filter(rng.normal(size=truth.shape), 3)[PLAIN]
    confidences[PLAIN] = confidence
    tilt = np.linspace(0.95, 1.05, HEIGHT)[:, None]
    monocular = (truth * tilt + rng.uniform(-3, 20)) * 10 ** rng.uniform(-3, 3)
    filled = fill_disparity(matched, confidences, monocular, *views(right, truth))
    assert filled.dtype == np.float32 and np.abs(matched - truth).max() > 3
    assert np.abs(filled - truth).max() < 0.4
    assert np.abs(np.diff(filled - truth)).max() < 0.1  # No seam.


def test_a_matched_object_stays_though_the_monocular_model_misses_it():
    wall, right = wall_with_a_plain_patch(np.random.default_rng(0))
    truth = wall.copy()
    truth[CARD] = 30
    filled = fill_disparity(truth, np.ones_like(truth), wall, *views(right, truth))
    assert np.mean(np.abs(filled - truth) < 1) > 0.99


def test_a_pair_without_matches_is_refused():
    truth, right = wall_with_a_plain_patch(np.random.default_rng(0))
    with pytest.raises(InputError, match="too few pixels match"):
        fill_disparity(truth, np.zeros_like(truth), truth, *views(right, truth))
