import json

import numpy as np
import pytest
from PIL import Image

from datasets_scripts.audit_far_depth import far_coverage, main
from tests.data.layouts import KITTI_SIZE, save, stored, vkitti
from tests.losses.goldens import ARRAYS, VALUES


@pytest.mark.parametrize("index", [0, 1])
def test_coverage_golden(index):
    row = {name: ARRAYS[f"far.{name}"][index, 0] for name in ("valid", "far")}
    assert far_coverage(row | {"depth": ARRAYS["far.depth_cm"][index, 0] / 100}) == pytest.approx(
        VALUES["far_audit"][index]
    )


def audit(tmp_path):
    with pytest.warns(match="which has 20148"):
        main([f"--vkitti_dir={tmp_path / 'vkitti'}", f"--output_dir={tmp_path / 'audit'}"])


def test_the_audit_shows_the_sky_of_the_cut_image(tmp_path):
    vkitti(tmp_path / "vkitti")
    audit(tmp_path)
    (record,) = json.loads((tmp_path / "audit/coverage.json").read_text())
    assert record.pop("rgb") == "rgb/Scene02/clone/frames/rgb/Camera_0/rgb_00000.jpg"
    assert list(record.values()) == pytest.approx([18 / 352, 3 / 44, 17 / 352])
    rgb, mask, target = (
        np.array(Image.open(tmp_path / f"audit/0_000000_{name}.png"))
        for name in ("rgb", "far_mask", "target_far_white")
    )
    assert rgb.shape == (352, 1216, 3) and (mask[:18] == 255).all() and not mask[18:].any()
    assert (target[:18] == 255).all() and target.min() == 0


def test_the_audit_fails_after_writing_when_nothing_is_far(tmp_path):
    for path in vkitti(tmp_path / "vkitti").rglob("depth_*.png"):
        save(path, stored(100, KITTI_SIZE))
    with pytest.raises(ValueError, match="adds no latent cell"):
        audit(tmp_path)
    assert (tmp_path / "audit/coverage.json").exists()
