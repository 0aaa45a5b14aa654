import numpy as np
import pytest

from apdepth.data import load_depth_dataset, load_stereo_dataset
from apdepth.errors import InputError
from tests.data.layouts import meters, own_rig, pack, photo, save, stored, write_metadata


@pytest.fixture
def folder(tmp_path):
    for name in ("a", "living room/b"):
        save(tmp_path / f"scans/{name}.png", photo(name=name))
        save(tmp_path / f"scans/{name}_depth.png", stored(256))
    return tmp_path / "scans"


ROWS = "a.png,a_depth.png,256,train\nliving room/b.png,living room/b_depth.png,256,val\n"
CLEAN = f"file_name,depth_file_name,depth_scale,split\n{ROWS}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", CLEAN),
        ("metadata.csv", CLEAN.replace("val", "Val.").replace("b_depth.png", "B_depth.PNG")),
        ("Metadata.CSV", "\ufeff" + CLEAN.replace(",", ";").replace("256", "256,0").replace("\n", "\r\n")),
        (
            "metadata.tsv",
            CLEAN.replace(",", "\t").upper().replace(ROWS.upper().replace(",", "\t"), ROWS.replace(",", "\t")),
        ),
        ("metadata.csv", f"Scans of May,,,\n,,,\n Image , Depth , Depth Scale , Split\n\n{ROWS},,,\n"),
        (
            "metadata.csv",
            'file_name,text,depth_scale,split\na.png,"a hall,\nempty",256,train\nliving room/b.png,,256,val',
        ),
    ],
)
def test_a_csv_gives_its_scale_and_split(folder, name, text):
    save(folder / name, text)
    for location in (folder, pack(folder, folder.with_suffix(".tar"), "scans")):
        (row,) = load_depth_dataset(location, split="val")
        assert row["id"].endswith("living room/b")
        np.testing.assert_array_equal(row["depth"], meters())
    with pytest.raises(InputError, match="has the splits train, val"):
        load_depth_dataset(folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("depth_scale", "depth_scael"), "line 2: depth_scael is no known key. Is it depth_scale?"),
        (CLEAN.replace("depth_scale", "depth_factor"), "depth_factor is no known key"),
        (CLEAN.replace("split", "spilt"), "spilt is no known key. Is it split?"),
        (CLEAN.replace("256", '"1,000"'), "line 2: depth_scale must be a positive number without a thousands"),
        (CLEAN.replace("256", "256,0"), "line 2: 5 cells under 4 columns"),
        (CLEAN.replace("a_depth.png", ""), "line 2: no depth file"),
        (CLEAN.replace("split", "Depth Scale").replace("train", "1000"), "line 2: Depth Scale contradicts"),
        (ROWS, "no header with a column of image files"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_cause(folder, text, message):
    with pytest.raises(InputError, match=message):
        load_depth_dataset(save(folder / "metadata.csv", text).parent)


def test_two_metadata_files_are_refused(folder):
    write_metadata(save(folder / "metadata.csv", CLEAN).parent, [])
    with pytest.raises(InputError, match=r"both metadata\.csv and metadata\.jsonl"):
        load_depth_dataset(folder)


def test_units_are_read_and_notes_are_passed_over(folder):
    np.save(folder / "a.npy", meters() * 100)
    notes = {"caption": "a hall", "width": 32, "fx": 30, "official_split": "test", "image_id": 4, "grayscale": False}
    write_metadata(folder, [{"rgb": "a.png", "depth": "a.npy", "unit": "cm", "max_depth_mm": 5000, **notes}])
    (row,) = load_depth_dataset(folder)
    np.testing.assert_array_equal(row["depth"], meters())
    np.testing.assert_array_equal(row["far"], meters() >= 5)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"baseline_m": "0,12"}, 0.12),
        ({"baseline": "120 mm"}, 0.12),
        ({"Baseline (cm)": 12}, 0.12),
        ({"baseline_mm": 120}, 0.12),
        ({"baseline_m": 2.5}, 2.5),
        ({"baseline": 120}, "implausible for the distance between two cameras"),
        ({"baseline": 1.2, "unit": "cm"}, 0.012),
        ({"fx": 4.2}, "too short for a focal length"),
        ({"doff": 3}, "Is it doffs"),
        ({"focal_length": 700}, "Is it fx"),
        ({"includes_occluded": "maybe"}, "must be true or false"),
    ],
)
def test_a_rigs_numbers_are_read_with_their_units(tmp_path, fields, expected):
    write_metadata(own_rig(tmp_path, 1), [{"left": "left/0.png", "right": "right/0.png", **fields}])
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            load_stereo_dataset(tmp_path)
    else:
        assert load_stereo_dataset(tmp_path)[0]["baseline_m"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "living room/b",
        "living room/b.png living room/b_depth.png",
        "Held out in May\nDepth;Image\nliving room/b_depth.png;living room/b.png\n",
        "image depth\nliving room/b.png\tliving room/b_depth.png\n",
        "id\nLiving Room/b",
    ],
)
def test_a_list_may_have_a_header_and_spaces_in_its_names(folder, tmp_path, text):
    (row,) = load_depth_dataset(folder, split_list=save(tmp_path / "list.txt", text), depth_scale=256)
    assert row["id"] == "living room/b"
    np.testing.assert_array_equal(row["depth"], meters())


@pytest.mark.parametrize(
    ("text", "message"), [("image,depth", "no samples"), ("image,depth\na.png,", "line 2: 2 paths")]
)
def test_a_list_without_its_files_is_refused(folder, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_depth_dataset(folder, split_list=save(tmp_path / "list.txt", text))
