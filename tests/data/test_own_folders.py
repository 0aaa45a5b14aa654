import pickle

import numpy as np
import pytest
from datasets import concatenate_datasets
from PIL import Image, PngImagePlugin

from apdepth.data import load_depth_dataset, load_stereo_dataset
from apdepth.io.orientation import upright
from apdepth.results.folder import OutputFolder
from tests.data.layouts import meters, own_folder, pack, photo, save, stereo_pair, stored, write_metadata


def one_sample(folder, depth, name="a.png", **fields):
    save(folder / "a.jpg", photo())
    save(folder / name, depth)
    write_metadata(folder, [{"rgb": "a.jpg", "depth": name, **fields}])
    return load_depth_dataset(folder)


@pytest.mark.parametrize(
    ("image", "depth"),
    [
        ("rgb/{}.png", "depth/{}.png"),
        ("Images/room/IMG_{}.PNG", "Depth/room/IMG_{}.npy"),
        ("room/color/{}.png", "room/depth/{}.tif"),
        ("{}_rgb.png", "{}_depth.png"),
        ("rgb_{}.png", "sync_depth_{}.png"),
        ("Küche {}.png", "Küche {}-depth.pfm"),
        ("{}.png", "{}.npy"),
    ],
)
def test_files_are_paired_by_name(tmp_path, image, depth):
    is_png = depth.endswith("png")
    for number in (1, 10):
        save(tmp_path / image.format(number), photo(name=str(number)))
        save(tmp_path / depth.format(number), stored(100 * number) if is_png else meters() * number / 10)
    save(tmp_path / "._junk.png", b"")
    save(tmp_path / "notes.txt", "")
    rows = {row["image_path"]: row for row in load_depth_dataset(tmp_path, depth_scale=1000 if is_png else None)}
    assert len(rows) == 2
    for number in (1, 10):
        np.testing.assert_array_equal(rows[image.format(number)]["image"], photo(name=str(number)))
        np.testing.assert_allclose(rows[image.format(number)]["depth"], meters() * number / 10, rtol=1e-6)


def test_unpaired_and_ambiguous_files_are_named(tmp_path):
    for name in ("rgb/a.png", "rgb/b.png", "depth/a.png"):
        save(tmp_path / name, photo())
    with pytest.raises(FileNotFoundError, match=r"no depth file of a matching name: rgb/b\.png"):
        load_depth_dataset(tmp_path)
    save(tmp_path / "rgb/a.jpg", photo())
    with pytest.raises(FileNotFoundError, match=r"matching name: rgb/a\.jpg, rgb/b\.png"):
        load_depth_dataset(tmp_path)


def test_split_folders_are_never_merged_silently(tmp_path):
    for split in ("train", "val"):
        save(tmp_path / split / "a.png", photo())
        save(tmp_path / split / "a.npy", meters())
    assert list(load_depth_dataset(tmp_path, split="val")["id"]) == ["val/a"]
    with pytest.raises(ValueError, match="has the splits train, val"):
        load_depth_dataset(tmp_path)
    with pytest.raises(FileNotFoundError, match="no depth samples of a split named test"):
        load_depth_dataset(tmp_path, split="test")


def test_split_fields_are_never_merged_silently(tmp_path):
    own_folder(tmp_path)
    files = {"rgb": "lab/0_rgb.png", "depth": "lab/0_depth.png"}
    write_metadata(tmp_path, [{"id": split, "split": split, **files} for split in ("train", "Train", "val")])
    assert list(load_depth_dataset(tmp_path, split="train")["id"]) == ["train", "Train"]
    with pytest.raises(ValueError, match="has the splits train, val"):
        load_depth_dataset(tmp_path)


def test_a_folders_name_brings_no_benchmark_rules(tmp_path):
    (row,) = one_sample(tmp_path / "nyu", meters(), "a.npy")
    assert row["source"] == "nyu_folder" and row["valid"][0, 0]


def test_metadata_is_found_in_a_split_folder_or_a_tar(tmp_path):
    own_folder(tmp_path / "set/train", count=2)
    assert len(load_depth_dataset(tmp_path / "set", split="train")) == 2
    np.testing.assert_array_equal(load_depth_dataset(pack(tmp_path / "set", tmp_path / "s.tar"))[0]["depth"], meters())


def test_opening_and_choosing_read_no_pixels(tmp_path):
    own_folder(tmp_path, count=4, sources=("lab", "street"))
    save(tmp_path / "street/1_rgb.png", b"damaged")
    dataset = load_depth_dataset(tmp_path, only_sources=["street"])
    assert (list(dataset["id"]), set(dataset["source"])) == (["street/1", "street/3"], {"street"})
    assert sorted(dataset.shuffle(seed=0).select([0, 1])["id"][:]) == ["street/1", "street/3"]
    with pytest.raises(ValueError, match=r"cannot read .*street/1_rgb\.png"):
        dataset[0]
    with pytest.raises(ValueError, match="has the sources lab, street, not sea"):
        load_depth_dataset(tmp_path, only_sources=["lab", "sea"])


def test_datasets_survive_pickling_shuffling_and_concatenation(tmp_path):
    parts = [load_depth_dataset(own_folder(tmp_path / name, 1, [name])) for name in ("a", "b")]
    joined = pickle.loads(pickle.dumps(concatenate_datasets(parts).shuffle(seed=0)))
    assert {row["id"]: row["image"].tobytes() for row in joined} == {
        name: photo(name=name).tobytes() for name in ("a/0", "b/0")
    }


def test_a_list_chooses_rows_by_id_or_image(tmp_path):
    own_folder(tmp_path)
    chosen = save(tmp_path / "list.txt", "\ufefflab/2\r\n\r\nlab\\0_rgb.png\r\n")
    assert list(load_depth_dataset(tmp_path, split_list=chosen)["id"]) == ["lab/2", "lab/0"]
    for text, message in (("lab/7", "does not have: lab/7"), ("lab/0\nlab/0", "more than once"), ("\n", "no samples")):
        with pytest.raises(ValueError, match=message):
            load_depth_dataset(tmp_path, split_list=save(chosen, text))


def test_max_depth_makes_sky_far_and_missing_depth_neither(tmp_path):
    depth = meters()
    depth[0, :4] = np.nan, np.inf, -1, 5
    (row,) = one_sample(tmp_path, depth, "a.npy", max_depth=5)
    assert row["far"][0, :4].tolist() == [False, False, False, True]
    np.testing.assert_array_equal(row["valid"], (depth > 0) & (depth < 5))
    assert np.isfinite(row["depth"]).all()


def test_nyu_rows_are_valid_only_inside_the_eigen_crop(tmp_path):
    save(tmp_path / "a.jpg", photo((480, 640)))
    save(tmp_path / "a.npy", np.ones((480, 640)))
    write_metadata(tmp_path, [{"source": "nyu_v2", "rgb": "a.jpg", "depth": "a.npy"}])
    valid = load_depth_dataset(tmp_path)[0]["valid"]
    assert valid[45:471, 41:601].all() and valid.sum() == 426 * 560


def test_metadata_keys_may_be_typed_in_any_style(tmp_path):
    save(tmp_path / "x/a.png", photo())
    save(tmp_path / "x/b.png", stored(256))
    line = '\ufeff\r\n{"file_name": "x\\\\a.png", "Depth_File_Name": "./x/b.png", "Depth Scale": "256", "id": 7}\r\n'
    (row,) = load_depth_dataset(save(tmp_path / "metadata.jsonl", line).parent)
    assert row["id"] == "7"
    np.testing.assert_array_equal(row["depth"], meters())


@pytest.mark.parametrize(
    ("depth", "name", "fields", "message"),
    [
        (stored(1000), "a.png", {}, r"a\.png holds integers.*depth_scale"),
        (stored(1000), "a.png", {"depth_scale": 1}, r"a\.png has implausible units"),
        (meters() * 1000, "a.npy", {}, r"a\.npy has implausible units"),
        (meters(), "a.npy", {"depth_scale": 1000}, r"a\.npy has implausible units"),
        (stored(40).astype(np.uint8), "a.png", {"depth_scale": 1000}, r"a\.png has only 8 bits"),
        (photo(), "a.png", {"depth_scale": 1000}, r"a\.png: it is a color picture"),
        (meters((12, 16)), "a.npy", {}, r"a\.npy is 16 wide and 12 high, but .*a\.jpg is 32 wide"),
        (meters(), "a.npy", {"depth_scale": "1,000"}, "line 1: depth_scale must be a positive number"),
        (meters(), "a.npy", {"depth_scale": 0}, "line 1: depth_scale must be a positive number"),
    ],
)
def test_bad_depth_names_the_file_and_the_cause(tmp_path, depth, name, fields, message):
    with pytest.raises(ValueError, match=message):
        one_sample(tmp_path, depth, name, **fields)[0]


def test_aerial_depth_is_accepted_when_its_range_is_stated(tmp_path):
    assert one_sample(tmp_path, meters() * 1000, "a.npy", max_depth=10_000)[0]["depth"].max() == 6000


def test_a_location_that_does_not_exist_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        load_depth_dataset(tmp_path / "nowhere")


def test_stereo_pairs_need_no_labels_and_take_the_nearest_calibration(tmp_path):
    left, right, disparity = stereo_pair()
    for name in "ab":
        save(tmp_path / f"rig/left/{name}.png", left)
        save(tmp_path / f"rig/right/{name}.png", right)
    save(tmp_path / "rig/disparity/a.pfm", disparity)
    save(tmp_path / "rig/calib.txt", "cam0=[1000 0 48; 0 1000 20; 0 0 1]\ndoffs=0\nbaseline=120\n")
    labeled, bare = load_stereo_dataset(tmp_path)
    np.testing.assert_array_equal(labeled["disparity"], disparity)
    np.testing.assert_array_equal(bare["right"], right)
    assert labeled["valid"].all() and not bare["valid"].any()
    assert (bare["fx"], bare["visible"], bare["left_next"]) == (1000, None, None)

    save(tmp_path / "rig/disparity/a.pfm", disparity / 96)
    save(tmp_path / "rig/right/b.png", right[1:])
    with pytest.raises(ValueError, match=r"a\.pfm has implausible units"):
        load_stereo_dataset(tmp_path)[0]
    with pytest.raises(ValueError, match=r"sizes differ: .*right/b\.png"):
        load_stereo_dataset(tmp_path)[1]


def test_the_largest_integer_is_no_measurement(tmp_path):
    depth = stored(1000)
    depth[0, :3] = 65535
    for fields in ({}, {"max_depth": 10}):
        (row,) = one_sample(tmp_path, depth, depth_scale=1000, **fields)
        assert row["depth"].max() == 6 and not (row["valid"] | row["far"])[0, :3].any()


def test_centimeters_are_not_taken_for_meters(tmp_path):
    with pytest.raises(ValueError, match="median depth comes to 3"):
        one_sample(tmp_path, meters() * 100, "a.npy")[0]
    assert one_sample(tmp_path, meters() * 100, "a.npy", depth_scale=1)[0]["depth"].max() == 600


def save_turned(path, upright_pixels, orientation, tagged=True):
    """Store the pixels as a sensor would whose picture needs `orientation` to be upright."""
    exif = Image.Exif()
    exif[274] = orientation
    sensor = upright(upright_pixels, {6: 8, 8: 6}.get(orientation, orientation))
    Image.fromarray(sensor).save(path, **({"exif": exif} if tagged else {}))


@pytest.mark.parametrize("maps", ["tagged", "as the sensor", "upright"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_map_and_its_mask_turn_with_their_photo(tmp_path, orientation, maps):
    depth, mask = np.full((48, 64), 4000, np.uint16), np.full((48, 64), 255, np.uint8)
    depth[4:18, 6:20], mask[-3:, :5] = 1500, 0
    image = np.dstack([(depth // 20).astype(np.uint8)] * 3)
    save_turned(tmp_path / "a.png", image, orientation)
    for name, values in (("a_depth.png", depth), ("a_mask.png", mask)):
        save_turned(tmp_path / name, values, 1 if maps == "upright" else orientation, tagged=maps == "tagged")
    (row,) = load_depth_dataset(tmp_path, depth_scale="mm")
    np.testing.assert_equal((row["image"], row["depth"], row["valid"]), (image, depth / 1000, mask > 0))


@pytest.mark.parametrize("as_numbers", [False, True])
def test_a_principal_point_turns_with_its_pair(tmp_path, as_numbers):
    for side, view in zip(("left", "right"), stereo_pair(), strict=False):
        save_turned(tmp_path / f"{side}.png", view, 4)
    save(tmp_path / "calib.txt", "cam0=[100 0 46; 0 100 18; 0 0 1]\ndoffs=0\nbaseline=120\n")
    if as_numbers:
        write_metadata(tmp_path, [{"left": "left.png", "right": "right.png", "fx": 100, "cx": 46, "cy": 18}])
    (row,) = load_stereo_dataset(tmp_path)
    assert (row["fx"], row["cx"], row["cy"]) == (100, 46, 39 - 18)


@pytest.mark.parametrize("bits", [10, 12])
def test_views_of_more_than_8_bits_give_the_8_bit_ones(tmp_path, bits):
    left = stereo_pair()[0][..., 0]
    for side, view in (("left", left), ("right", left // 5)):  # Alone, the dark view would seem to have fewer bits.
        save(tmp_path / f"{side}.png", np.rint(view * (2**bits - 1.0) / 255).astype(np.uint16))
    (row,) = load_stereo_dataset(tmp_path)
    np.testing.assert_allclose(row["left"][..., 0], left, atol=1)
    np.testing.assert_allclose(row["right"][..., 0], left // 5, atol=1)


def test_results_are_neither_photos_nor_labels(tmp_path):
    for side, view in zip(("left", "right"), stereo_pair(), strict=False):
        save(tmp_path / f"{side}/a.png", view)
    files = {"a_disp.npy": stereo_pair()[2], "a_rectified.png": stereo_pair()[0]}
    entry = OutputFolder(tmp_path, "stereo").entry("a", inputs=[], model=None, settings={}, files=files)
    with entry.writing() as scratch:
        for name, content in files.items():
            save(scratch / name, content)
    for location in (tmp_path, pack(tmp_path, tmp_path / ".all.tar")):
        (row,) = load_stereo_dataset(location)
        assert not row["valid"].any()


def test_results_of_earlier_releases_are_no_labels_either(tmp_path):
    left, right, disparity = stereo_pair()
    for name, content in (("left/a.png", left), ("right/a.png", right), ("a_disp.npy", disparity)):
        save(tmp_path / name, content)
    assert load_stereo_dataset(tmp_path)[0]["valid"].all()
    for name, pixels in (("a_disp.png", (disparity * 256).astype(np.uint16)), ("a_disp_colored.png", left)):
        notes = PngImagePlugin.PngInfo()
        notes.add_text("Description", "disparity in 1/256 pixels; 0 is unknown")
        Image.fromarray(pixels).save(tmp_path / name, pnginfo=notes)
    assert not load_stereo_dataset(tmp_path)[0]["valid"].any()
