import json
import sys
from dataclasses import astuple
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from apdepth.calibration import Calibration, read_calibration
from apdepth.errors import InputError
from apdepth.io.orientation import upright_pixels
from apdepth.stereo.rig import read_camera

MIDDLEBURY = (Path(__file__).parents[2] / "examples/stereo/motorcycle_calib.txt").read_text()
KITTI = """calib_time: 09-Jan-2012 13:57:47
S_rect_02: 1.242000e+03 3.750000e+02
P_rect_02: 700 0 600 42 0 700 170 0.2 0 0 1 0.003
P_rect_03: 700 0 600 -336 0 700 170 2.1 0 0 1 0.003
"""
ODOMETRY = """P0: 700 0 600 0 0 700 170 0 0 0 1 0
P1: 700 0 600 -385 0 700 170 0 0 0 1 0
P2: 700 0 600 42 0 700 170 0.2 0 0 1 0.003
P3: 700 0 600 -336 0 700 170 2.1 0 0 1 0.003
"""
SIZE = (640, 480)
RAW = {
    "K1": np.array([[700.0, 0, 320], [0, 705, 240], [0, 0, 1]]),
    "D1": np.array([[-0.2, 0.05, 0.002, -0.003, 0]]),
    "K2": np.array([[710.0, 0, 328], [0, 712, 236], [0, 0, 1]]),
    "D2": np.array([[-0.18, 0.04, -0.001, 0.002, 0]]),
    "R": cv2.Rodrigues(np.array([0.01, -0.02, 0.015]))[0],
    "T": np.array([[-0.12], [0.002], [0.001]]),
}
BASELINE = np.linalg.norm(RAW["T"])


def rectification(translation=RAW["T"], flags=cv2.CALIB_ZERO_DISPARITY):
    found = cv2.stereoRectify(*list(RAW.values())[:4], SIZE, RAW["R"], translation, flags=flags, alpha=0)
    return dict(zip(("R1", "R2", "P1", "P2", "Q"), found, strict=False))


FULL = RAW | rectification()


def write_opencv(path, matrices):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in matrices.items():
        storage.write(key, value)
    storage.release()
    return path


def write_ros(folder):
    for side, name in (("1", "left"), ("2", "right")):
        names = {"camera_matrix": "K", "distortion_coefficients": "D", "rectification_matrix": "R"}
        content = {"image_width": 640, "image_height": 480, "camera_name": name, "distortion_model": "plumb_bob"}
        for key, letter in (names | {"projection_matrix": "P"}).items():
            matrix = FULL[letter + side]
            content[key] = {"rows": len(matrix), "cols": matrix.shape[1], "data": matrix.ravel().tolist()}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(content, default_flow_style=None))
    return folder / "left.yaml", folder / "right.yaml"


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "calib.txt").write_text(text, newline="")
        return read_calibration(tmp_path / "calib.txt", **options)

    return read_text


def assert_is_the_rig(calibration):
    for camera, side in zip(calibration.raw_cameras, "12", strict=True):
        np.testing.assert_allclose(camera.matrix, RAW["K" + side])
        np.testing.assert_allclose(camera.coefficients("")[:4], RAW["D" + side][0, :4])
    np.testing.assert_allclose(calibration.left_to_right[:3], np.hstack([RAW["R"], RAW["T"]]), atol=1e-7)


def test_every_tool_gives_the_same_rig(tmp_path):
    np.savez(tmp_path / "rig.npz", **FULL, map1=np.zeros((480, 640)))
    plain = {"left": {"camera_matrix": RAW["K1"], "dist_coeffs": RAW["D1"]}, "mtxR": RAW["K2"], "distR": RAW["D2"]}
    plain |= {key: FULL[key] for key in ("R", "T", "Q")}
    (tmp_path / "plain.json").write_text(json.dumps(plain, default=np.ndarray.tolist, indent="\t"))
    left, right = write_ros(tmp_path)
    opencv = [write_opencv(tmp_path / f"rig.{suffix}", FULL) for suffix in ("yml", "xml", "json")]
    for source in [*opencv, tmp_path / "rig.npz", tmp_path / "plain.json", left, right, [right, left]]:
        calibration = read_calibration(source)
        assert_is_the_rig(calibration)
        assert astuple(calibration.stereo) == pytest.approx((FULL["P1"][0, 0], BASELINE, 0))


def test_a_raw_rig_as_scripts_save_it(read, tmp_path):
    lenses = {key: RAW[key] for key in ("K1", "D1", "K2", "D2")}
    intrinsics = write_opencv(tmp_path / "intrinsics.yml", lenses)
    extrinsics = write_opencv(tmp_path / "extrinsics.yml", {"R": RAW["R"], "T": RAW["T"]})
    for source in (intrinsics, [extrinsics, intrinsics]):
        assert_is_the_rig(read_calibration(source))
        assert read_calibration(source).extrinsics is None

    for names in ("K0 D0 K1 D1", "mtx_0 dist_0 mtx_1 dist_1", "left_camera.K left_camera.D camera_right.K D_right"):
        matrices = dict(zip([*names.split(), "R", "T"], RAW.values(), strict=True))
        np.savez(tmp_path / "rig.npz", **matrices, roi=None)
        assert_is_the_rig(read_calibration(tmp_path / "rig.npz"))
        assert_is_the_rig(read(yaml.safe_dump({key: matrix.tolist() for key, matrix in matrices.items()})))

    with pytest.raises(InputError, match="does not describe a stereo rig"):
        read_camera(write_opencv(tmp_path / "rig.yml", lenses | {"baseline": 0.12}))


def test_arrays_in_place_of_files():
    calibration = read_calibration([RAW["K1"], np.eye(4)])
    assert astuple(calibration.intrinsics) == (700, 705, 320, 240) and calibration.extrinsics.trace() == 4
    assert read_calibration(RAW["K2"]).intrinsics.fx == 710
    with pytest.raises(InputError, match="not a dict"):
        read_calibration(RAW)


def test_one_photo_is_raw_unless_its_name_says_otherwise(tmp_path):
    rig = read_calibration(write_ros(tmp_path)[0])
    for path in (None, "left/01.jpg", "directory/unrectified.png", "rectory/raw/01.jpg"):
        assert rig.for_photo(path).for_image(SIZE).intrinsics.fx == 700
    for path in ("01_rectified.png", "image_rect/01.png", "leftRect.png"):
        assert rig.for_photo(path).for_photo().intrinsics.fx == pytest.approx(FULL["P1"][0, 0])


def test_opencv_yaml_reads_without_opencv_and_without_its_header(read, tmp_path, monkeypatch):
    assert read("camera_matrix: !!opencv-matrix\n  data: [700, 0, 320, 0, 700, 240, 0, 0, 1]").intrinsics.cy == 240
    path = write_opencv(tmp_path / "rig.yml", FULL)
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert_is_the_rig(read_calibration(path))


def test_kalibr(read):
    chain = {}
    for index, side in enumerate("12"):
        chain[f"cam{index}"] = {
            "camera_model": "pinhole",
            "intrinsics": RAW["K" + side][[0, 1, 0, 1], [0, 1, 2, 2]].tolist(),
            "distortion_model": "radtan",
            "distortion_coeffs": RAW["D" + side][0, :4].tolist(),
            "resolution": list(SIZE),
            "T_cam_imu": np.eye(4).tolist(),
        }
    chain["cam1"]["T_cn_cnm1"] = [*np.hstack([RAW["R"], RAW["T"]]).tolist(), [0, 0, 0, 1]]
    text = yaml.safe_dump(chain, default_flow_style=None)
    assert_is_the_rig(read(text))
    assert read(text).size == SIZE and read(text).stereo is None
    assert read(text.replace("radtan", "equidistant")).camera.lens == "fisheye"
    with pytest.raises(InputError, match="distortion model 'fov'"):
        read(text.replace("radtan", "fov"))


def test_one_ros_file_gives_the_rectified_camera(tmp_path):
    left, right = write_ros(tmp_path)
    assert read_calibration(left.rename(tmp_path / "camera.yaml")).intrinsics.fx == pytest.approx(FULL["P1"][0, 0])
    assert astuple(read_camera(right)) == pytest.approx((FULL["P1"][0, 0], BASELINE, 0))


@pytest.mark.parametrize("keys", [("P1", "P2"), ("Q",)])
def test_opencv_units_and_signs(tmp_path, keys):
    def file(scale):
        matrices = rectification(RAW["T"] * scale, flags=0)
        return write_opencv(tmp_path / "rig.yml", {key: matrices[key] for key in keys})

    left, right = (rectification(flags=0)[key] for key in ("P1", "P2"))
    expected = pytest.approx((left[0, 0], BASELINE, right[0, 2] - left[0, 2]))
    assert astuple(read_camera(file(1), SIZE)) == expected
    assert astuple(read_camera(file(1000), unit="mm")) == expected
    assert read_calibration(file(1000)).intrinsics.fx == pytest.approx(left[0, 0])
    with pytest.raises(InputError, match=r"baseline of 120\.\d+ and no unit"):
        read_camera(file(1000))
    with pytest.raises(InputError, match="must stand to the right"):
        read_camera(file(-1))


def test_kitti_cameras_and_lidar(read, tmp_path):
    assert read(ODOMETRY).stereo.baseline_m == pytest.approx(0.54)
    assert read(ODOMETRY, photo="00/image_0/000000.png").stereo.baseline_m == pytest.approx(0.55)
    tilt = cv2.Rodrigues(np.array([0.01, 0.02, 0.0]))[0]
    motion = np.array([[0, -1, 0, 0.01], [0, 0, -1, -0.08], [1, 0, 0, -0.27]])
    scan = np.array([[10.0, 2, -1, 1], [25, -4, 0.5, 1]])
    projection = np.array([[700, 0, 600, 42], [0, 700, 170, 0.2], [0, 0, 1, 0.003]])
    expected = projection[:, :3] @ tilt @ motion @ scan.T + projection[:, 3:]

    def line(key, matrix):
        return f"{key}: {' '.join(map(str, matrix.ravel()))}\n"

    (tmp_path / "calib_cam_to_cam.txt").write_text(KITTI + line("R_rect_00", tilt))
    (tmp_path / "calib_velo_to_cam.txt").write_text(line("R", motion[:, :3]) + line("T", motion[:, 3]))
    objects = read(ODOMETRY + line("R0_rect", tilt) + line("Tr_velo_to_cam", motion))
    for calibration in (objects, read(ODOMETRY + line("Tr", tilt @ motion)), read_calibration(tmp_path)):
        points = (scan @ calibration.extrinsics.T)[:, :3]
        np.testing.assert_allclose(calibration.project(points), (expected[:2] / expected[2]).T)
        np.testing.assert_allclose(points[:, 2], expected[2])


@pytest.mark.parametrize(
    "resave",
    [
        str,
        str.upper,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("\n", "\r").replace(" ", "\xa0"),
        lambda text: text.replace(" ", "\t").replace("=", " = "),
        lambda text: text.replace(".", ","),
        lambda text: "My rig, March 2026\n" + "\n".join(reversed(text.splitlines())),
    ],
)
def test_files_as_people_type_and_save_them(read, resave):
    expected = {
        KITTI: (700, 0.54, 0),
        MIDDLEBURY.replace("994.978", "994.97").replace(".001", ".5").replace(".086", ".5"): (994.97, 0.1935, 31.5),
        "focal_length: 700.5\nbaseline: 0.12\n": (700.5, 0.12, 0),
        "fx = 700\nbaseline_m = 4\ndoffs = -2\n": (700, 4, -2),
        "fx: 700\nbaseline: 1.2\nunit: cm\n": (700, 0.012, 0),
        "Focal length (px): 700\nBaseline (mm): 120\nname: left rig 2\n": (700, 0.12, 0),
        "fx 700 px\nbaseline 120 mm # by ruler\n": (700, 0.12, 0),
        "fx: 700\nbaseline: 0.12\nk1: 0\nk2: 0\np1: 0\np2: 0\n": (700, 0.12, 0),
    }
    for text, camera in expected.items():
        if "994" in text and "," in resave("."):
            continue  # 311,193 may be two numbers.
        assert astuple(read(resave(text)).stereo) == pytest.approx(camera)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (KITTI, "for images of 1242x375, and this one is 640x480"),
        (KITTI[:-20], "P_rect_03 needs 12"),
        ("", "has no camera"),
        ("fx: 700", "does not describe a stereo rig"),
        ("fx: 700\nk1: -0.3\nbaseline: 0.1", "without distortion"),
        ("fx: 700\nbaseline: 0.1\ndoff: 31", "unknown key 'doff'. Did you mean doffs"),
        ("disparity offset: 31\nfx: 700\nbaseline: 0.1", "unknown key 'disparity offset'"),
        ("Q: 1 0 0 -320 0 1 0 -240 0 0 0 700 0 0 0.8 0\nunt: cm", "unknown key 'unt'"),
        ("unt: cm\nfx: 700\nbaseline: 1.2", "unknown key 'unt'"),
        ("focal_length: 4.2\nbaseline: 0.12", "too short for a focal length in pixels"),
        ("focal_length: 35\nbaseline: 0.12", "too short for a focal length in pixels"),
        ("focal_length_mm: 200\nbaseline: 0.12", "must be in pixels"),
        ("fx: 700\nbaseline: 120", "120 m, which is implausible"),
        (MIDDLEBURY.replace("193.001", "0.12").replace("741", "640").replace("500", "480"), "implausible"),
        ("fx: 1,250\nbaseline: 0.1", "fx needs 1 number"),
        ("fx: 700\nbaseline: nan", "must be a length"),
        ("fx: 700\nbaseline: 0.1\nbaseline: 0.2", "more than once"),
        ("fx: 700\ncx: 640\ncy: 480\nbaseline: 0.1", "seems to be for another size"),
        ("K: 700 0 0 0 700 0 320 240 1", "transposed"),
        ("a:\n  b: [700", "cannot read"),
        ("<opencv_storage><K", "cannot read"),
        ("x" * 1_000_001, "larger than 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "calib.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_camera(tmp_path / "calib.txt", SIZE)


def test_numbers_are_checked_as_files_are():
    assert Calibration.rectified(700, "120 mm").stereo.baseline_m == pytest.approx(0.12)
    for numbers in [(4.2, 0.12), (700, 120)]:
        with pytest.raises(InputError):
            Calibration.rectified(*numbers)


def test_a_resized_image_scales_the_camera(read):
    half = read(KITTI + "P_rect_01: 1").for_image((621, 187))
    assert (half.intrinsics.fx, half.intrinsics.cx) == pytest.approx((350, 299.75))
    assert read(MIDDLEBURY).for_image((1482, 1000)).stereo.doffs == pytest.approx(2 * 31.086)
    with pytest.raises(InputError, match="1242x375"):
        read(KITTI).for_image((1224, 370))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", ["", "width: 640\nheight: 480\n"])
def test_the_camera_turns_with_the_photo(read, orientation, size):
    text = "fx: 700\nfy: 720\ncx: 300\ncy: 250\nk1: -0.2\np1: 0.01\np2: -0.02\n"
    sensor = read(size + text + "lidar_to_camera:\n0 -1 0 0.1\n0 0 -1 0\n1 0 0 0.2")
    upright = sensor.for_image(SIZE[::-1] if orientation > 4 else SIZE, orientation)
    scan = np.random.default_rng(0).uniform([4, -1, -1, 1], [6, 1, 1, 1], (20, 4))
    stored, turned = (each.project((scan @ each.extrinsics.T)[:, :3]) for each in (sensor, upright))
    np.testing.assert_allclose(turned, upright_pixels(stored, SIZE[::-1], orientation))


def test_a_calibration_of_upright_photos_is_not_turned(read):
    assert read("fx: 700\ncx: 230\ncy: 330").for_image((480, 640), 6).intrinsics.cx == 230


def test_distortion_does_not_fold_points_into_the_frame(read):
    pixels = read("fx: 700\ncx: 320\ncy: 240\nk1: -0.3").project(np.array([[0, 0, 1.0], [1.8, 0, 1], [0, 0, -1]]))
    assert pixels[0].tolist() == [320, 240] and np.isnan(pixels[1:]).all()
