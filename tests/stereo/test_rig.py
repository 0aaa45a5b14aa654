from dataclasses import astuple

import cv2
import numpy as np
import pytest

from apdepth.stereo.rig import read_camera
from tests.stereo.models import EXAMPLES

KITTI = """calib_time: 09-Jan-2012 13:57:47
S_rect_02: 1.242000e+03 3.750000e+02
P_rect_02: 700 0 600 42 0 700 170 0.2 0 0 1 0.003
P_rect_03: 700 0 600 -336 0 700 170 2.1 0 0 1 0.003
"""


def opencv_file(path, keys, translation=(-0.12, 0, 0)):
    """As OpenCV's own stereoRectify and FileStorage write it, with the principal points 8 px apart."""
    cameras = [np.array([[700.0, 0, cx], [0, 700, 240], [0, 0, 1]]) for cx in (320, 328)]
    rig = cameras[0], np.zeros(5), cameras[1], np.zeros(5), (640, 480), np.eye(3), np.array(translation, float)[:, None]
    matrices = dict(zip(("R1", "R2", "P1", "P2", "Q"), cv2.stereoRectify(*rig, flags=0), strict=False))
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 640)
    for key in keys:
        storage.write(key, matrices[key])
    storage.release()
    return path


@pytest.mark.parametrize("keys", [("R1", "P1", "P2", "Q"), ("Q",)])
def test_opencv(tmp_path, keys):
    meters = opencv_file(tmp_path / "m.yml", keys)
    assert astuple(read_camera(meters, (640, 480))) == pytest.approx((700, 0.12, 8), abs=1e-3)
    with pytest.raises(ValueError, match="640 px wide, and these are 320"):
        read_camera(meters, (320, 240))
    millimeters = opencv_file(tmp_path / "mm.yml", keys, (-120, 0, 0))
    with pytest.raises(ValueError, match="baseline of 120 and no unit"):
        read_camera(millimeters)
    assert read_camera(millimeters, unit="mm").baseline_m == pytest.approx(0.12)
    for translation in [(0.12, 0, 0), (0, -0.12, 0)][: len(keys)]:  # Q alone does not show a vertical rig.
        with pytest.raises(ValueError, match="must stand to the right"):
            read_camera(opencv_file(tmp_path / "other.yml", keys, translation))


@pytest.mark.parametrize(
    "resave",
    [str, str.upper, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"), lambda text: text.replace("\n", "\r")],
)
def test_files_as_editors_save_them(tmp_path, resave):
    expected = {
        KITTI: (700, 0.54, 0),
        (EXAMPLES / "motorcycle_calib.txt").read_text(): (994.978, 0.193001, 31.086),
        opencv_file(tmp_path / "a.yml", ("P1", "P2")).read_text(): (700, 0.12, 8),
        "focal_length: 700\nbaseline: 0.12\n": (700, 0.12, 0),
        "fx = 700\nbaseline_m = 3\ndoffs = -2\n": (700, 3, -2),
    }
    for text, camera in expected.items():
        (tmp_path / "calib").write_text(resave(text), newline="")
        assert astuple(read_camera(tmp_path / "calib")) == pytest.approx(camera, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (KITTI, "1242 px wide, and these are 621"),
        ("", "does not describe a rectified rig"),
        ("M1: [1, 2]\nT: [-0.1, 0, 0]", "stereoRectify"),
        ("fx: 700\nbaseline: 0,12", "baseline needs 1 plain number"),
        ("fx: 700\nbaseline: nan", "baseline needs 1 plain number"),
        ("fx: 700\nbaseline: 0.1\nbaseline: 0.2", "more than once"),
        ("fx: [700", "nor YAML"),
        ("x" * 1_000_001, "larger than 1 MB"),
    ],
    ids=range(8),
)
def test_a_doubtful_file_is_refused(tmp_path, text, message):
    (tmp_path / "calib.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_camera(tmp_path / "calib.txt", (621, 187))
