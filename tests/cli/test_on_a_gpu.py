"""Each command gives on a GPU, at its defaults, what it gives on the CPU."""

import shutil

import numpy as np
import pytest

from apdepth.cli import main

pytestmark = pytest.mark.gpu
PAIR = "examples/stereo/motorcycle_left.jpg examples/stereo/motorcycle_right.jpg"


@pytest.mark.parametrize(
    ("command", "tolerance"),
    [
        ("predict {photos}", 2e-3),
        ("predict {photos} --batch_size 2 --ensemble_size 2", 2e-3),
        ("predict examples/coffee.jpg --tiles 2 --processing_resolution 300", 2e-3),
        (f"stereo {PAIR}", 0.05),
    ],
)
def test_a_command(command, tolerance, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for index, name in enumerate(["cat", "cat", "rocket", "cat"]):
        shutil.copy(f"examples/{name}.jpg", photos / f"{index}.jpg")
    for device in ("cpu", "cuda"):
        assert main(f"{command.format(photos=photos)} --device {device} --output_dir {tmp_path / device}".split()) == 0
    expected = sorted((tmp_path / "cpu").rglob("*.npy"))
    assert expected
    for path in expected:
        found = np.load(tmp_path / "cuda" / path.relative_to(tmp_path / "cpu"))
        assert np.abs(found - np.load(path)).mean() < tolerance
