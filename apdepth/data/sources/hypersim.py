"""Hypersim, as `datasets_scripts/prepare_hypersim.py` or Marigold's preprocessing writes it."""

from apdepth.data.depth_rows import DEPTH
from apdepth.data.sources.source import Source, Split, matches, under_split_folder
from apdepth.data.task import Sample
from apdepth.io.roots import Root


def _find(root: Root, split: str) -> list[Sample]:
    samples = [
        {"image_file": match.string, "depth_file": f"{base}depth_plane_{match[1]}"}
        for base, match in matches(root, r"rgb_(cam_\d+_fr\d+\.png)")
    ]
    return under_split_folder(root, samples, split, ("train", "val", "test"))


HYPERSIM = Source(
    name="hypersim",
    title="Hypersim",
    credit="Roberts et al., ICCV 2021",
    task=DEPTH,
    example="train/ai_001_001/rgb_cam_00_fr0000.png (written by datasets_scripts/prepare_hypersim.py)",
    find=_find,
    splits={
        "test": Split(
            7682,
            "hypersim_depth/filename_list_test_filtered.txt",
            "7fb3e6c70bdb81c8176d91463dfde9ef9fd8a7e417969745ab1f38f80f56f3c3",
        ),
        "train": Split(
            53885,
            "hypersim_depth/filename_list_train_filtered.txt",
            "fc3996c785a84a2eaeff121b6bac02b2366dc3ec352da50d659b8858e101f833",
        ),
        "val": Split(
            7370,
            "hypersim_depth/filename_list_val_filtered.txt",
            "9e9b827ec50a964c6a4e60c533f091297804c9578fc1fab065504c0540103079",
        ),
        "val_small": Split(
            80,
            "hypersim_depth/filename_list_val_filtered_small_80.txt",
            "324d03825f49547c348eeff5aba1a6d5e5ea781cde4d31772f30a334ed86f6dc",
        ),
    },
    constants={"depth_scale": 1000, "min_depth": 1e-5, "max_depth": 65, "beyond_is_unknown": True},
)
