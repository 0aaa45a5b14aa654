import numpy as np
import pytest
import tifffile
from PIL import Image

from apdepth.io.maps import read_map, scaled_values
from tests.data.layouts import meters, save, stored


def read(path):
    with path.open("rb") as stream:
        return read_map(stream)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "u2", ">u2", "i4"])
def test_tiff_keeps_its_values_in_any_type(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "a.tif", stored(4).astype(dtype), byteorder=">" if ">" in dtype else "<")
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), stored(4))


def test_content_decides_the_format_and_single_axes_are_dropped(tmp_path):
    misnamed = save(tmp_path / "a.npy", meters()[None, ..., None]).rename(tmp_path / "a.png")
    np.testing.assert_array_equal(read(misnamed), meters())


def test_pickles_and_cut_files_are_refused(tmp_path):
    cut = save(tmp_path / "b.png", save(tmp_path / "b.png", stored(1000)).read_bytes()[:60])
    for path in (save(tmp_path / "a.npy", np.array([[{}]])), cut, save(tmp_path / "c.npy", np.ones((3, 4, 5)))):
        with pytest.raises(ValueError, match=f"cannot read .*{path.name}"):
            read(path)


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif"])
def test_the_largest_integer_is_a_hole(tmp_path, name):
    Image.fromarray(np.array([[0, 1500], [65535, 65534]], np.uint16)).save(tmp_path / name)
    with (tmp_path / name).open("rb") as stream:
        np.testing.assert_allclose(scaled_values(read_map(stream), 1000, "map", "scale"), [[0, 1.5], [0, 65.534]])
