import numpy as np
import torch

from apdepth.data import load_stereo_dataset
from apdepth.data.rendering.export import export_scenes
from apdepth.stereo.stereo_ops import horizontal_flow, warp
from tests.stereo.models import motorcycle


def test_rendered_pairs_match_at_their_disparity(tmp_path):
    export_scenes(tmp_path, 2, 0, [np.array(motorcycle()[0])], stereo=True)
    rows = list(load_stereo_dataset(tmp_path))
    assert len(rows) == 2
    for row in rows:
        left, right = (torch.tensor(row[view]).permute(2, 0, 1)[None].float() for view in ("left", "right"))
        disparity = torch.tensor(row["disparity"])[None, None]
        errors = [(warp(right, horizontal_flow(miss - disparity)) - left).abs().mean() for miss in (0, -0.5, 0.5)]
        assert errors[0] < min(errors[1:]) and row["valid"].all()
