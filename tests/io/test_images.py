from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

from apdepth.io import images
from apdepth.io.images import read_image

PHOTO = Image.open(Path(__file__).parents[2] / "examples" / "coffee.jpg").resize((96, 64))
RGB, GRAY = np.asarray(PHOTO), np.asarray(PHOTO.convert("L"))
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def difference(path, expected):
    return np.abs(np.asarray(read_image(path), int) - np.atleast_3d(expected)).mean()


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff", ".webp", ".heic"])
def test_orientation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    quality = {} if suffix == ".tiff" else {"quality": 95}
    PHOTO.transpose(STORED[orientation]).save(tmp_path / f"a{suffix}", exif=exif.tobytes(), **quality)
    assert difference(tmp_path / f"a{suffix}", RGB) < 5


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("gray.png", PHOTO.convert("L"), GRAY),
        ("gray-alpha.png", PHOTO.convert("LA"), GRAY),
        ("palette.png", PHOTO.quantize(), np.asarray(PHOTO.quantize().convert("RGB"))),
        ("alpha.png", Image.fromarray(np.dstack([RGB, np.full_like(GRAY, 200)])), RGB),
        ("cmyk.tif", PHOTO.convert("CMYK"), RGB),
        ("16-bit.png", Image.fromarray(GRAY.astype(np.uint16) * 257), GRAY),
        ("16-bit.pgm", Image.fromarray(GRAY.astype(np.uint16) * 257), GRAY),
        ("big-endian.tif", Image.fromarray((GRAY.astype(np.uint16) * 257).astype(">u2")), GRAY),
        ("float.tif", Image.fromarray(GRAY / np.float32(255)), GRAY),
        ("float-255.tif", PHOTO.convert("L").convert("F"), GRAY),
        ("Straße 写真.PNG", PHOTO, RGB),
    ],
)
def test_lossless_forms_equal_a_clean_copy(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert difference(tmp_path / name, expected) == 0


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("dtype", [np.uint16, np.float16, np.float32, np.float64])
def test_deep_color_tiff(tmp_path, dtype, compression):
    values = RGB.astype(np.uint16) * 257 if dtype == np.uint16 else (RGB / 255).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", compression=compression)
    assert difference(tmp_path / "a.tif", RGB) == 0


def test_a_rotated_planar_float_tiff(tmp_path):
    planes = np.asarray(PHOTO.transpose(STORED[6]), np.float32).transpose(2, 0, 1) / 255
    tag = (ExifTags.Base.Orientation, "H", 1, 6)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate", extratags=[tag])
    assert difference(tmp_path / "a.tif", RGB) == 0


def test_a_cmyk_jpeg_under_the_wrong_name(tmp_path):
    PHOTO.convert("CMYK").save(tmp_path / "a.png", format="JPEG", quality=98)
    assert difference(tmp_path / "a.png", RGB) < 3


def test_hidden_colors_do_not_show(tmp_path):
    alpha = np.where(GRAY > 100, 255, 0).astype(np.uint8)
    Image.fromarray(np.dstack([RGB, alpha])).save(tmp_path / "a.png")
    assert_array_equal(read_image(tmp_path / "a.png"), np.where(alpha[..., None], RGB, 255))


@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff", ".webp", ".heic"])
def test_a_cut_file_is_named(tmp_path, suffix, kept):
    path = tmp_path / f"cut{suffix}"
    PHOTO.save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(ValueError, match=f"cut{suffix}"):
        read_image(path)


def test_the_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    PHOTO.save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="limit"):
        read_image(tmp_path / "a.png")
