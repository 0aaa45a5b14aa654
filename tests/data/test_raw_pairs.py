import pickle

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from apdepth.data import load_stereo_dataset
from apdepth.errors import InputError
from tests.data.layouts import assert_same_rows, pack, save

CAMERA = np.array([[300, 0, 159.5], [0, 300, 119.5], [0, 0, 1]])
BASELINE, DISTANCE = 0.1, 2.5


@pytest.fixture
def rig(tmp_path):
    """A textured wall, seen by a rig whose right camera is tilted by two degrees."""
    wall = gaussian_filter(np.random.default_rng(0).random((240, 320)), 1.5)
    left = np.interp(wall, (wall.min(), wall.max()), (0, 255)).astype(np.uint8)
    rotation = cv2.Rodrigues(np.radians([2.0, 0, 0]))[0]
    translation = rotation @ [-BASELINE, 0, 0]
    homography = CAMERA @ (rotation + np.outer(translation, [0, 0, 1 / DISTANCE])) @ np.linalg.inv(CAMERA)
    for name in "ab":
        save(tmp_path / f"rig/left/{name}.png", left)
        save(tmp_path / f"rig/right/{name}.png", cv2.warpPerspective(left, homography, (320, 240)))
    file = cv2.FileStorage(str(tmp_path / "rig/rig.yml"), cv2.FILE_STORAGE_WRITE)
    lenses = {"K1": CAMERA, "K2": CAMERA, "D1": np.zeros((1, 5)), "D2": np.zeros((1, 5))}
    for key, value in (lenses | {"R": rotation, "T": translation[:, None]}).items():
        file.write(key, value)
    file.release()
    return tmp_path / "rig"


def test_raw_pairs_come_rectified_with_the_camera_that_gives_meters(rig, tmp_path):
    dataset = pickle.loads(pickle.dumps(load_stereo_dataset(rig)))
    row = dataset[0]
    left, right = (row[side][40:-40, 40:-40, 0].astype(np.float32) for side in ("left", "right"))
    (disparity, rows_apart), _ = cv2.phaseCorrelate(right, left)
    assert abs(rows_apart) < 0.2
    assert row["fx"] * row["baseline_m"] / (disparity + row["doffs"]) == pytest.approx(DISTANCE, rel=0.03)

    assert_same_rows(load_stereo_dataset(pack(rig, tmp_path / "rig.tar")), dataset)
    dataset.save_to_disk(tmp_path / "saved")
    assert_same_rows(load_stereo_dataset(tmp_path / "saved"), dataset)
    rows = list(dataset)
    assert_same_rows(load_stereo_dataset(rig, calibration=(rig / "rig.yml").rename(tmp_path / "other.yml")), rows)


def test_a_pair_of_another_size_is_refused(rig):
    for side in ("left", "right"):
        save(rig / f"{side}/a.png", np.zeros((120, 160), np.uint8))
    with pytest.raises(InputError, match=r"a\.png differs in size .* 320x240"):
        load_stereo_dataset(rig)[0]
