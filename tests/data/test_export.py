import pickle
import re
import runpy
import sys
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from apdepth.data import export, load_depth_dataset, load_stereo_dataset
from apdepth.data.export import export_parquet
from tests.data import layouts
from tests.data.layouts import assert_same_rows, meters, own_folder, save, stored

pytestmark = pytest.mark.filterwarnings("ignore:.*samples of .* which has")
SCRIPT = Path(__file__).parents[2] / "datasets_scripts/export_parquet.py"


@pytest.mark.parametrize("source", ["vkitti", "nyu", "eth3d", "diode"])
def test_an_export_gives_the_rows_of_its_original(tmp_path, source):
    original = load_depth_dataset(getattr(layouts, source)(tmp_path / "raw"), source=source)
    export_parquet(original, tmp_path / "out")
    assert_same_rows(pickle.loads(pickle.dumps(load_depth_dataset(tmp_path / "out"))), original)


def test_stereo_export_keeps_masks_and_calibration(tmp_path):
    layouts.kitti_benchmark(tmp_path / "raw", "image_2", "image_3", "_0")
    save(tmp_path / "raw/training/calib_cam_to_cam/000000.txt", layouts.KITTI_CALIBRATION)
    original = load_stereo_dataset(tmp_path / "raw", source="kitti2015")
    export_parquet(original, tmp_path / "out")
    assert_same_rows(load_stereo_dataset(tmp_path / "out"), original)
    with pytest.raises(ValueError, match="is no depth dataset"):
        load_depth_dataset(tmp_path / "out")


def test_the_script_adds_splits_that_datasets_opens_and_streams(tmp_path, monkeypatch):
    raw, out = layouts.nyu(layouts.nyu(tmp_path / "raw"), numbers=[3], split="train"), tmp_path / "out"
    for split in ("train", "test"):
        arguments = [raw, "--source", "nyu", "--split", split, "--allow_partial", "--output_dir", out]
        monkeypatch.setattr(sys, "argv", ["export_parquet.py", *map(str, arguments)])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        save(out / "README.md", (out / "README.md").read_text() + f"\nMy note on {split}.\n")

    assert datasets.load_dataset(str(out)).num_rows == {"test": 2, "train": 1}
    streamed = next(iter(datasets.load_dataset(str(out), split="test", streaming=True)))
    np.testing.assert_array_equal(streamed["depth"], meters((48, 64)))
    assert (streamed["image"].mode, streamed["apdepth_format"]) == ("RGB", 1)
    card = (out / "README.md").read_text()
    assert re.search(r"test +\| nyu +\| 2 +\| Silberman", card) and "My note on train." in card
    with pytest.raises(ValueError, match="has the splits test, train"):
        load_depth_dataset(out)
    chosen = save(tmp_path / "list.txt", "test/kitchen_0004/rgb_0002")
    assert len(load_depth_dataset(out, split="test", split_list=chosen, only_sources=["nyu"])) == 1


@pytest.mark.parametrize("changes_meanwhile", [False, True])
def test_an_interrupted_export_is_invisible_and_resumes_without_mixing(tmp_path, monkeypatch, changes_meanwhile):
    raw, out = own_folder(tmp_path / "raw", count=4), tmp_path / "out"
    write_shard, written = export._write_shard, []

    def interrupt_once(path, *arguments):
        written.append(path.name[:5])
        if written == ["00000", "00001"]:
            raise KeyboardInterrupt
        write_shard(path, *arguments)

    monkeypatch.setattr(export, "_SHARD_ROWS", 2)
    monkeypatch.setattr(export, "_write_shard", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        export_parquet(load_depth_dataset(raw), out, workers=1)
    with pytest.raises(FileNotFoundError):
        load_depth_dataset(out)
    if changes_meanwhile:
        save(raw / "lab/0_depth.png", stored(900))
    export_parquet(load_depth_dataset(raw), out, workers=1)
    assert written[2:] == (["00000", "00001"] if changes_meanwhile else ["00001"])
    assert_same_rows(load_depth_dataset(out), load_depth_dataset(raw))
    assert sorted(path.name for path in out.iterdir()) == ["README.md", "data"]


def test_an_export_replaces_nothing(tmp_path):
    dataset = load_depth_dataset(own_folder(tmp_path / "raw"))
    with pytest.raises(FileExistsError, match="not empty"):
        export_parquet(dataset, tmp_path / "raw")
    export_parquet(dataset, tmp_path / "out")
    export_parquet(dataset, tmp_path / "out")
    with pytest.raises(FileExistsError, match="made from other data"):
        export_parquet(dataset.select([0]), tmp_path / "out")


def test_a_later_format_is_refused(tmp_path):
    export_parquet(load_depth_dataset(own_folder(tmp_path / "raw", count=1)), tmp_path / "out")
    (shard,) = tmp_path.glob("out/data/train/*")
    table = pq.read_table(shard)
    pq.write_table(table.drop_columns("apdepth_format").append_column("apdepth_format", pa.array([2], "int32")), shard)
    with pytest.raises(ValueError, match="later version"):
        load_depth_dataset(tmp_path / "out")
