"""ETH3D's DSLR images. Its depth maps are bare float32, although they are named `.JPG`."""

from apdepth.data.depth_rows import DEPTH
from apdepth.data.sources.source import Source, Split, matches
from apdepth.data.task import Sample
from apdepth.io.roots import Root


def _find(root: Root, split: str) -> list[Sample]:
    return [
        {
            "image_file": match.string,
            "depth_file": base + match.expand(r"depth/\1_dslr_depth/\1/ground_truth_depth/dslr_images/\2"),
        }
        for base, match in matches(root, r"rgb/([^/]+)/images/dslr_images/([^/]+\.JPG)")
    ]


ETH3D = Source(
    name="eth3d",
    title="ETH3D",
    credit="Schöps et al., CVPR 2017",
    task=DEPTH,
    example="rgb/office/images/dslr_images/DSC_0219.JPG",
    find=_find,
    splits={
        "test": Split(
            454,
            "eth3d_depth/eth3d_filename_list.txt",
            "39cf9f48bd524e51b1feda6092f84ed03b78eeaaf507c4068ab8130987e42971",
        )
    },
    constants={"depth_scale": 1, "min_depth": 1e-5, "headerless": True},
)
