from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

from apdepth.data import load_depth_dataset
from datasets_scripts.preparation.frames import to_millimeters
from datasets_scripts.preparation.hypersim import prepare_hypersim, tone_map
from datasets_scripts.preparation.nyu import prepare_nyu
from tests.data.layouts import meters, photo, save

pytestmark = pytest.mark.filterwarnings("ignore:.*samples of .* which has")
GOLDEN = np.load(Path(__file__).parents[1] / "golden/apdepth/evaluation.npz")
TABLE = """\ufeffscene_name,camera_name,frame_id,included_in_public_release,exclude_reason,split_partition_name\r
ai_001_001,cam_00,0,True,,train\r
ai_001_001,cam_00,1,False,OUTSIDE VIEWING AREA,\r
ai_002_001,cam_01,12,True,,val\r
ai_003_001,cam_00,0,True,,test\r
"""


@pytest.fixture
def download(tmp_path):
    for scene, camera, frame in (("ai_001_001", "cam_00", 0), ("ai_002_001", "cam_01", 12)):
        layers = {"final/color": "rgb", "geometry/depth_meters": "distance", "geometry/render_entity_id": "entity"}
        for layer, key in layers.items():
            kind, name = layer.split("/")
            path = tmp_path / f"raw/{scene}/images/scene_{camera}_{kind}_hdf5/frame.{frame:04}.{name}.hdf5"
            with h5py.File(save(path, b""), "w") as file:
                file["dataset"] = GOLDEN[f"hypersim.{key}"]
    return tmp_path / "raw", save(tmp_path / "table.csv", TABLE), tmp_path / "out"


def test_tone_mapping_matches_the_published_code():
    radiance, valid = GOLDEN["hypersim.rgb"], GOLDEN["hypersim.entity"] != -1
    np.testing.assert_allclose(tone_map(radiance, valid), GOLDEN["hypersim.tone_mapped"], atol=1e-9)
    np.testing.assert_allclose(tone_map(radiance * 1e-6, valid), GOLDEN["hypersim.tone_mapped_dark"])
    np.testing.assert_allclose(tone_map(radiance, valid & False), GOLDEN["hypersim.tone_mapped_no_entities"])


def test_far_depth_saturates_and_unknown_depth_is_zero():
    assert to_millimeters(np.array([1.2349, 65.536, 70, np.nan, np.inf])).tolist() == [1234, 65535, 65535, 0, 0]


def test_hypersim_matches_the_published_files_and_loads(download):
    assert prepare_hypersim(*download, workers=2) == (2, 3)
    (row,) = load_depth_dataset(download[2], source="hypersim", split="val")
    assert row["id"] == "val/ai_002_001/rgb_cam_01_fr0012"
    np.testing.assert_allclose(row["image"], GOLDEN["hypersim.tone_mapped_uint8"], atol=1)
    fits = ~(GOLDEN["hypersim.depth"] >= 65.536)
    np.testing.assert_allclose(row["depth"][fits] * 1000, GOLDEN["hypersim.depth_mm"][fits], atol=1.01)
    assert not row["valid"][GOLDEN["hypersim.entity"] == -1].any()


@pytest.mark.parametrize("separator", [";", "\t", ", "])
def test_the_split_table_may_have_been_through_a_spreadsheet(download, separator):
    save(download[1], "Hypersim splits\n" + TABLE[1:].upper().replace(",", separator))
    assert prepare_hypersim(*download, workers=1) == (2, 3)


def test_hypersim_resumes_and_names_bad_files(download):
    raw, _, out = download
    prepare_hypersim(*download, workers=1)
    kept, lost = sorted(out.glob("*/*/depth_plane_*.png"))
    written = kept.stat().st_mtime_ns
    lost.unlink()
    prepare_hypersim(*download, workers=1)
    assert kept.stat().st_mtime_ns == written and Image.open(lost).size == (16, 12)

    damaged = save(next(raw.glob("**/frame.0012.color.hdf5")), b"cut short")
    lost.unlink()
    with pytest.raises(ValueError, match=r"cannot read .*frame\.0012\.color\.hdf5"):
        prepare_hypersim(*download, workers=1)
    damaged.unlink()
    with pytest.raises(FileNotFoundError, match=r"missing: .*frame\.0012\.color\.hdf5"):
        prepare_hypersim(*download, workers=1)
    with pytest.raises(FileNotFoundError, match="right root"):
        prepare_hypersim(out, *download[1:])


def test_nyu_matlab_file_becomes_the_official_splits(tmp_path):
    with h5py.File(tmp_path / "labeled.mat", "w") as file:
        file["images"] = np.stack([photo(name=name).T for name in "ab"])
        file["rawDepths"] = np.stack([meters().T, meters().T + 1])
        name = file.create_dataset("#refs#/a", data=np.frombuffer(b"office_0003", "u1").astype("u2")[:, None])
        file.create_dataset("scenes", data=[[name.ref] * 2], dtype=h5py.ref_dtype)
    scipy.io.savemat(tmp_path / "splits.mat", {"trainNdxs": [[1]], "testNdxs": [[2]]})
    prepare_nyu(tmp_path / "labeled.mat", tmp_path / "splits.mat", tmp_path / "out", workers=1)
    (row,) = load_depth_dataset(tmp_path / "out", source="nyu", split="test")
    assert row["id"] == "test/office_0003/rgb_0002"
    np.testing.assert_array_equal(row["image"], photo(name="b"))
    np.testing.assert_array_equal(row["depth"], meters() + 1)
