import numpy as np
import pytest

from apdepth.data import load_depth_dataset
from apdepth.errors import InputError
from tests.data.layouts import meters, photo, save, stored

START = 1305031102.175304


def record(folder, lag=0.012, lists=True, name="{1:.6f}"):
    """Frame n is n meters farther. The depth camera drops frame 1."""
    lines = {"rgb": "# color images\n# timestamp filename\n", "depth": "# depth maps\n"}
    for frame in range(4):
        contents = {"rgb": photo(name=str(frame)), "depth": stored(5000) + np.uint16(5000 * frame)}
        for kind, time in (("rgb", START + frame / 30), ("depth", START + frame / 30 + lag))[: 1 if frame == 1 else 2]:
            path = f"{kind}/{name.format(len(lines[kind]), time)}.png"
            save(folder / path, contents[kind])
            lines[kind] += f"{time:.6f} {path}\n"
    for kind in lines if lists else ():
        save(folder / f"{kind}.txt", lines[kind])
    return folder


@pytest.mark.parametrize("options", [{}, {"lists": False}, {"name": "{0}"}])
def test_a_tum_sequence_pairs_by_time_and_brings_its_scale(tmp_path, options):
    for sequence in ("xyz", "desk"):
        record(tmp_path / f"rgbd_dataset_freiburg1_{sequence}", **options)
    rows = list(load_depth_dataset(tmp_path))
    for row, frame in zip(rows, [0, 2, 3] * 2, strict=True):
        np.testing.assert_array_equal(row["image"], photo(name=str(frame)))
        np.testing.assert_array_equal(row["depth"], meters() + frame)
    assert load_depth_dataset(tmp_path, depth_scale=10_000)[0]["depth"].max() == 3


def test_another_recording_needs_its_scale_and_one_clock(tmp_path):
    with pytest.raises(InputError, match="holds integers"):
        load_depth_dataset(record(tmp_path / "mine"))[0]
    with pytest.raises(InputError, match=r"only 0 of 4 images have a depth map within 0\.02 s"):
        load_depth_dataset(record(tmp_path / "late", lag=3))
