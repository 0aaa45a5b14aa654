"""What works on any `datasets.Dataset` works on ours."""

import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from apdepth.data import load_depth_dataset, load_stereo_dataset
from apdepth.data.export import export_parquet
from tests.data.layouts import assert_same_rows, meters, own_folder, own_rig, pack, photo, save, stereo_pair, stored
from tests.data.mock_dataset_hub import MockDatasetHub


@pytest.fixture(params=["depth", "depth in a tar", "depth as Parquet", "stereo", "stereo in a tar"])
def case(request, tmp_path):
    """A dataset of three rows, its loader, and the names of its photo and its label."""
    is_depth = request.param.startswith("depth")
    load, names = (load_depth_dataset, ("image", "depth")) if is_depth else (load_stereo_dataset, ("left", "disparity"))
    root = (own_folder if is_depth else own_rig)(tmp_path / "raw")
    if request.param.endswith("tar"):
        root = pack(root, tmp_path / "raw.tar")
    elif request.param.endswith("Parquet"):
        export_parquet(load(root), root := tmp_path / "export")
    return load(root), load, *names


def test_columns_formats_and_transforms(case):
    dataset, _, image, label = case
    row = dataset[1]
    assert (row[image].dtype, row[label].dtype, row["valid"].dtype) == (np.uint8, np.float32, bool)
    assert type(row["id"]) is str and row[label].flags.writeable
    assert isinstance(dataset.features[label], datasets.Image)
    np.testing.assert_array_equal(dataset[label][1], row[label])
    np.testing.assert_array_equal(dataset[:2][label][1], row[label])
    np.testing.assert_equal(dataset.select_columns([image])[1], {image: row[image]})
    np.testing.assert_array_equal(dataset.rename_column(label, "target")[1]["target"], row[label])
    np.testing.assert_array_equal(dataset.cast_column(label, datasets.Image())[1][label], row[label])

    gray = dataset.with_transform(lambda batch: {"gray": [one.convert("L") for one in batch[image]]})
    assert gray[1]["gray"] == Image.fromarray(row[image]).convert("L")
    batch = next(iter(torch.utils.data.DataLoader(dataset.with_format("torch", [image, label]), batch_size=3)))
    np.testing.assert_array_equal(batch[image][1].permute(1, 2, 0), row[image])
    np.testing.assert_array_equal(batch[label][1, 0], row[label])


def test_map_and_filter(case):
    dataset, _, image, label = case
    peaks = [row[label].max() for row in dataset]
    mapped = dataset.map(lambda row: {"peak": row[label].max(), label: row[label] / 2, image: row[image][:4]})
    assert list(mapped["peak"]) == peaks
    np.testing.assert_equal(
        {name: mapped[2][name] for name in (image, label, "valid")},
        {image: dataset[2][image][:4], label: dataset[2][label] / 2, "valid": dataset[2]["valid"]},
    )
    assert_same_rows(dataset.filter(lambda row: row[label].max() > peaks[0]), dataset.select([1, 2]))


@pytest.mark.parametrize("method", ["save_to_disk", "to_parquet"])
def test_what_is_saved_holds_pixels_and_no_path(case, tmp_path, method):
    dataset, load, _, _ = case
    dataset = dataset.map(lambda name: {"note": name.upper()}, input_columns="id").shuffle(seed=0).select([2, 0])
    rows, saved = list(dataset), tmp_path / "saved/rows.parquet"
    getattr(dataset, method)(saved)
    for original in tmp_path.glob("[re][ax]*"):
        original.rename(tmp_path / f"gone_{original.name}")
    assert_same_rows(load(saved), rows)
    assert not any(tmp_path.name.encode() in path.read_bytes() for path in saved.parent.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("change", "method"),
    [
        (lambda rows: datasets.concatenate_datasets([rows, rows]), "to_parquet"),
        (lambda rows: datasets.interleave_datasets([rows.take(1), rows.skip(1)]), "to_parquet"),
        (lambda rows: rows.to_iterable_dataset(), "to_parquet"),
        (lambda rows: rows.cast_column("image", datasets.Image(decode=False)), "save_to_disk"),
        (lambda rows: rows.cast_column("depth", datasets.Image()), "save_to_disk"),
    ],
)
def test_stock_datasets_and_features_save_our_pixels_too(tmp_path, change, method):
    dataset, saved = load_depth_dataset(own_folder(tmp_path / "raw", 2)), tmp_path / "saved/rows.parquet"
    rows = list(dataset)
    getattr(change(dataset), method)(str(saved))
    (tmp_path / "raw").rename(tmp_path / "gone")
    assert_same_rows(load_depth_dataset(saved).take(2), rows)
    assert not any(b"apdepth://" in path.read_bytes() for path in saved.parent.rglob("*") if path.is_file())


def test_methods_that_pass_on_whole_batches_take_images_of_several_sizes(tmp_path):
    for name, size in (("a", (24, 32)), ("b", (12, 16))):
        save(tmp_path / f"{name}.png", photo(size))
        save(tmp_path / f"{name}.npy", meters(size))
    dataset = load_depth_dataset(tmp_path).select([1, 0])
    changed = (
        dataset.map(lambda batch: batch, batched=True),
        dataset.add_column("n", [1, 2]),
        datasets.concatenate_datasets([dataset.take(1), dataset.skip(1)]).flatten_indices(),
        dataset.class_encode_column("source"),
        dataset.to_iterable_dataset(),
    )
    for rows in changed:
        np.testing.assert_equal(
            [(row["image"], row["depth"]) for row in rows], [(r["image"], r["depth"]) for r in dataset]
        )
        assert isinstance(next(iter(rows))["depth"], np.ndarray)


def test_a_sample_is_decoded_once_for_all_its_columns(tmp_path, monkeypatch):
    dataset, opened, open_image = load_depth_dataset(own_folder(tmp_path)), [], Image.open
    monkeypatch.setattr(Image, "open", lambda file, **options: opened.append(file.name) or open_image(file, **options))
    assert len(dataset[:]["far"]) == 3 and len(opened) == len(set(opened)) == 6


def test_other_peoples_datasets_are_left_alone(tmp_path):
    features = datasets.Features({"a": datasets.Image(), "b": datasets.Image(mode="L", id="theirs")})
    assert datasets.Features.from_dict(features.to_dict()) == features
    save(path := tmp_path / "a.png", photo())
    theirs = datasets.Dataset.from_dict({"a": [str(path)], "b": [str(path)]}, features)
    joined = datasets.concatenate_datasets([theirs, theirs])
    joined.to_parquet(tmp_path / "rows.parquet")
    assert type(joined) is datasets.Dataset and pq.read_table(tmp_path / "rows.parquet").equals(joined.data.table)


def test_odd_file_names_survive(tmp_path):
    name = 'a::b*[0]?#%20"é'
    save(tmp_path / f"{name}.png", photo())
    save(tmp_path / f"{name}.npy", meters())
    dataset = load_depth_dataset(tmp_path)
    dataset.save_to_disk(tmp_path / ".saved")
    for each in (dataset, dataset.cast_column("depth", datasets.Image()), load_depth_dataset(tmp_path / ".saved")):
        np.testing.assert_array_equal(each[0]["depth"], meters())


def test_other_peoples_columns_stream_as_they_load(tmp_path):
    columns = {"image": [Image.fromarray(photo())], "depth_map": [Image.fromarray(stored(1000))], "label": [3]}
    datasets.Dataset.from_dict(columns).to_parquet(tmp_path / "theirs/data/train-00000.parquet")
    (row,) = load_depth_dataset(tmp_path / "theirs", depth_scale="mm")
    assert (row["id"], row["source"], row["label"]) == ("000000", "theirs", 3)
    np.testing.assert_array_equal(row["depth"], meters())
    assert_same_rows(list(load_depth_dataset(tmp_path / "theirs", depth_scale=1000, streaming=True)), [row])


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_exports_of_earlier_releases_open(tmp_path, version):
    folder = Path(__file__).parent / "exports" / version
    assert_same_rows(load_depth_dataset(folder / "depth"), load_depth_dataset(own_folder(tmp_path, 2)))
    (row,) = load_stereo_dataset(folder / "stereo")
    np.testing.assert_equal((row["left"], row["right"], row["disparity"]), stereo_pair((8, 24)))
    assert (row["fx"], row["baseline_m"], row["cx"], row["left_next"]) == (30, 0.1, None, None) and row["visible"].all()


PUSH = """
from apdepth.data import load_depth_dataset, load_stereo_dataset
rooms = load_depth_dataset("raw.tar")
splits = {"train": datasets.concatenate_datasets([rooms.select([0]), rooms.select([1])]), "test": rooms.select([2])}
datasets.DatasetDict(splits).push_to_hub("someone/rooms")
load_stereo_dataset("rig").push_to_hub("someone/rooms", "pairs", split="validation")
"""
LOAD = """
assert datasets.load_dataset("someone/rooms", "pairs", split="validation")[0]["disparity"].getpixel((0, 0)) == 5
assert datasets.load_from_disk("saved")[0]["depth"].max() == 6
from apdepth.data import load_depth_dataset, load_stereo_dataset
for streaming in (False, True):
    rows = load_depth_dataset("someone/rooms", split="test", revision="v1", streaming=streaming)
    print([(row["id"], round(float(row["depth"].max()), 3)) for row in rows])
print(len(load_stereo_dataset("someone/rooms", name="pairs")))
for location, options in (("someone/rooms", {}), ("someone/rooms", {"name": "other"}), ("someone/absent", {})):
    try:
        load_depth_dataset(location, **options)
    except (ValueError, OSError) as error:
        print(error)
datasets.config.HF_HUB_OFFLINE = True
print(len(load_depth_dataset("someone/rooms", split="test", revision="v1")))
"""


def test_a_pushed_dataset_opens_elsewhere_by_config_split_and_revision(tmp_path):
    pack(own_folder(tmp_path / "raw"), tmp_path / "raw.tar")
    own_rig(tmp_path / "rig")
    load_depth_dataset(tmp_path / "raw.tar").save_to_disk(tmp_path / "saved")

    def run(program):
        # The Parquet export is on a second host, which the mock does not stand in for.
        command = [sys.executable, "-c", f"import datasets; datasets.config.USE_PARQUET_EXPORT = False{program}"]
        done = subprocess.run(command, env=hub.environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    with MockDatasetHub(tmp_path / "home") as hub:
        run(PUSH)
        assert not any(tmp_path.name.encode() in content for content in hub.repos["someone/rooms"].values())
        (tmp_path / "raw.tar").unlink()
        files = hub.repos["someone/rooms"]
        hub.tags["someone/rooms", "v1"] = dict(files)
        files["data/test-00000-of-00001.parquet"] = files["data/train-00000-of-00001.parquet"]
        hub.downloads.clear()
        loaded, streamed, pairs, splits, config, absent, offline = run(LOAD)
    assert loaded == streamed == "[('lab/2', 7.2)]" and (pairs, offline) == ("3", "1")
    assert "has the splits train, test" in splits and "'other' not found" in config
    assert "someone/absent does not exist here, and cannot be loaded from the Hub" in absent
    assert not any("train" in name for name in hub.downloads)
