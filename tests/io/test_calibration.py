import pytest

from apdepth.io.calibration import read_calibration
from apdepth.io.roots import NamedBytes
from tests.data.layouts import KITTI_CALIBRATION, MIDDLEBURY_CALIBRATION


def read(text):
    return read_calibration(NamedBytes(text.encode(), "calib.txt"))


@pytest.mark.parametrize(
    "resave",
    [
        str,
        str.upper,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace(" ", "\t").replace("=", " = "),
        lambda text: "My rig, March\n" + "\n".join(reversed(text.splitlines())),
    ],
)
def test_calibration_reads_the_same_however_it_was_saved(resave):
    kitti = {"fx": 700, "fy": 710, "cx": 600, "cy": 170, "baseline_m": 0.54, "doffs": 0}
    middlebury = {"fx": 1000, "fy": 1000, "cx": 290, "cy": 250, "baseline_m": 0.1935, "doffs": 30}
    assert read(resave(KITTI_CALIBRATION)) == pytest.approx(kitti)
    assert read(resave(MIDDLEBURY_CALIBRATION)) == pytest.approx(middlebury)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MIDDLEBURY_CALIBRATION.replace("193.5", "193,5"), "line 4: baseline needs 1 number"),
        (MIDDLEBURY_CALIBRATION + "baseline=100", "baseline exactly once"),
        (MIDDLEBURY_CALIBRATION.replace("193.5", "0"), "not positive"),
        (KITTI_CALIBRATION[:-20], "line 3: p_rect_03 needs 12"),
        ("focal: 700", "neither KITTI's"),
    ],
)
def test_a_bad_calibration_is_named(text, message):
    with pytest.raises(ValueError, match=f"calib.txt.*{message}"):
        read(text)
