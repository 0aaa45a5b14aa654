"""NYU Depth v2, as PNGs with raw depth (Marigold's archive) or as `rgb_*.jpg` with `sync_depth_*.png`."""

from apdepth.data.depth_rows import DEPTH
from apdepth.data.sources.source import Source, Split, matches, under_split_folder
from apdepth.data.task import Sample
from apdepth.io.roots import Root

_DEPTH_PREFIXES = {"png": "depth", "jpg": "sync_depth"}


def _find(root: Root, split: str) -> list[Sample]:
    samples = [
        {"image_file": match.string, "depth_file": f"{base}{_DEPTH_PREFIXES[match[2]]}_{match[1]}.png"}
        for base, match in matches(root, r"rgb_(\d+)\.(png|jpg)")
    ]
    return under_split_folder(root, samples, split, ("train", "test"))


NYU = Source(
    name="nyu",
    title="NYU Depth v2",
    credit="Silberman et al., ECCV 2012",
    task=DEPTH,
    example="test/kitchen_0004/rgb_0001.png",
    find=_find,
    splits={
        "test": Split(654),
        "train": Split(795),
        "train_small": Split(
            100,
            "nyu_depth/labeled/filename_list_train_small_100.txt",
            "bcf31e4cad943c809d0c91306e267b3e6652b1a9aea69e2feb4c3e30b15f19d8",
        ),
    },
    constants={"depth_scale": 1000, "min_depth": 1e-3, "max_depth": 10, "beyond_is_unknown": True},
)
