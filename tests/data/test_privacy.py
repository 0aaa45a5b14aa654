import io

import datasets
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from apdepth.data import load_depth_dataset
from apdepth.data.export import export_parquet
from apdepth.io.images import read_image
from tests.data.layouts import meters, photo, save, write_metadata

SECRET = "Alice Example"


def private_photo(path, orientation=1, **options):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Artist: SECRET, ExifTags.Base.Orientation: orientation})
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = SECRET
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Author", SECRET)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + SECRET.encode()
    extras = {"xmp": SECRET.encode(), "comment": SECRET, "pnginfo": notes, "icc_profile": profile}
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(photo()).save(path, exif=exif.tobytes(), **extras, **options)
    if path.suffix in (".jpg", ".png"):
        path.write_bytes(path.read_bytes() + SECRET.encode())
    assert SECRET.encode() in path.read_bytes()
    return path


def saved_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_no_format_carries_its_metadata_into_a_saved_dataset(tmp_path):
    photos = [private_photo(tmp_path / f"raw/{kind}.{kind}") for kind in ("jpg", "png", "webp", "tif", "heic", "avif")]
    photos += [private_photo(tmp_path / "raw/scans.jpg", progressive=True), private_photo(tmp_path / "raw/up.jpg", 6)]
    for path in photos:
        save(path.with_suffix(".npy"), meters(read_image(path).size[::-1]))
    dataset = load_depth_dataset(tmp_path / "raw")
    export_parquet(dataset, tmp_path / "out/export")
    dataset.to_parquet(tmp_path / "out/rows.parquet")
    datasets.concatenate_datasets([dataset, dataset]).save_to_disk(tmp_path / "out/saved")

    assert SECRET.encode() not in saved_bytes(tmp_path / "out")
    assert tmp_path.name.encode() not in saved_bytes(tmp_path / "out")
    rows = datasets.load_dataset(str(tmp_path / "out/export"), split="train")
    for row in rows.cast_column("image", datasets.Image(decode=False)):
        image = Image.open(io.BytesIO(row["image"]["bytes"]))
        assert not image.getexif() and (image.format == "JPEG") == (row["id"] in ("jpg", "scans"))
        np.testing.assert_array_equal(image, read_image(tmp_path / "raw" / row["image_path"]))


@pytest.mark.parametrize(("place", "names"), [("set", ["a/0", "b/0"]), ("home/alice", ["a/0", "b/0"])])
def test_absolute_paths_do_not_become_names(tmp_path, place, names):
    files = [
        {"rgb": str(save(tmp_path / place / f"{name}.png", photo())), "depth": str(save(tmp_path / "d.npy", meters()))}
        for name in names
    ]
    dataset = load_depth_dataset(write_metadata(tmp_path / "set", files).parent)
    assert (list(dataset["id"]), list(dataset["image_path"])) == (names, [f"{name}.png" for name in names])
    listed = load_depth_dataset(tmp_path / "set", split_list=save(tmp_path / "list.txt", files[1]["rgb"]))
    assert list(listed["id"]) == names[1:]
