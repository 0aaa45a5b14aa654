"""The 800 ScanNet validation frames that Marigold sampled."""

from apdepth.data.depth_rows import DEPTH
from apdepth.data.sources.source import Source, Split, matches
from apdepth.data.task import Sample
from apdepth.io.roots import Root


def _find(root: Root, split: str) -> list[Sample]:
    return [
        {"image_file": match.string, "depth_file": f"{base}depth/{match[1]}.png"}
        for base, match in matches(root, r"color/(\d+)\.jpg")
    ]


SCANNET = Source(
    name="scannet",
    title="ScanNet",
    credit="Dai et al., CVPR 2017",
    task=DEPTH,
    example="scene0406_02/color/000300.jpg",
    find=_find,
    splits={
        "val": Split(
            800,
            "scannet_depth/scannet_val_sampled_list_800_1.txt",
            "066c76d6d8f93d6d7bed812e9c3bb0c375f08e7ff76569e13ce9c000dd74ead5",
        )
    },
    constants={"depth_scale": 1000, "min_depth": 1e-3, "max_depth": 10, "beyond_is_unknown": True},
)
