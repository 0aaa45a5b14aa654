"""The original files of KITTI, Middlebury and NYU, checked against what the images and other copies say."""

import numpy as np
import pytest
from PIL import Image

from apdepth.data import load_depth_dataset, load_stereo_dataset
from datasets_scripts.preparation.nyu import read_splits

pytestmark = pytest.mark.filterwarnings("ignore:.*samples of .* which has")


def photometric_error(left, right, disparity, valid):
    rows, columns = np.nonzero(valid)
    matched = np.rint(columns - disparity[valid]).astype(int).clip(0, left.shape[1] - 1)
    return np.abs(left[rows, columns].astype(int) - right[rows, matched]).mean()


def assert_matches_the_views(left, right, disparity, valid):
    errors = [photometric_error(left, right, disparity * factor, valid) for factor in (1, 0.9, 1.1)]
    assert errors[0] < 0.9 * min(errors[1:])


@pytest.mark.parametrize(("source", "count"), [("kitti2015", 2), ("middlebury", 3)])
def test_disparity_carries_the_left_view_onto_the_right(real_data, source, count):
    dataset = load_stereo_dataset(real_data / "native", source=source)
    assert len(dataset) == count
    for row in dataset:
        assert_matches_the_views(row["left"], row["right"], row["disparity"], row["valid"])


def test_middlebury_calibration(real_data):
    (row,) = load_stereo_dataset(real_data / "native/middlebury/MiddEval3", source="middlebury")
    assert (row["fx"], row["baseline_m"], row["doffs"]) == pytest.approx((999.421, 0.193001, 32.778))
    assert 0.8 < row["visible"].sum() / row["valid"].sum() < 1


def test_kitti_depth_and_raw_calibration_agree_with_the_views(real_data):
    raw = load_stereo_dataset(real_data / "native", source="kitti_raw")
    pair = raw[-1]
    assert len(raw) == 5
    assert (pair["fx"], pair["baseline_m"]) == pytest.approx((721.5377, 0.53273), abs=1e-5)
    row = load_depth_dataset(real_data / "native", source="kitti", split="all")[0]
    left, right = (pair[view][-352:, 13:1229] for view in ("left_next", "right_next"))
    np.testing.assert_array_equal(row["image"], left)
    assert_matches_the_views(left, right, pair["fx"] * pair["baseline_m"] / row["depth"].clip(1), row["valid"])


def test_nyu_frame_and_official_splits(real_data):
    folder = real_data / "native/nyu_depth_v2"
    (row,) = load_depth_dataset(folder, source="nyu")
    millimeters = np.asarray(Image.open(folder / "sync_sample/sync_depth_00000.png"))
    np.testing.assert_allclose(row["depth"] * 1000, millimeters, rtol=1e-6)
    assert 1 < np.median(row["depth"][row["valid"]]) < 5
    assert {name: len(numbers) for name, numbers in read_splits(folder / "splits.mat").items()} == {
        "train": 795,
        "test": 654,
    }
