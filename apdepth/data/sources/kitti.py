"""KITTI's Eigen splits: raw frames with the annotated depth maps, wherever under the root each of the two lies."""

from apdepth.data.depth_rows import DEPTH
from apdepth.data.sources.source import Source, Split, matches
from apdepth.data.task import Sample
from apdepth.io.roots import Root


def _find(root: Root, split: str) -> list[Sample]:
    images = {match.groups(): match.string for _, match in matches(root, r"([^/]+_sync)/(image_0[23])/data/(\d+\.png)")}
    # Some frames have no depth map, so it is the depth maps that make the samples.
    return [
        {"image_file": images[match.groups()], "depth_file": match.string}
        for _, match in matches(root, r"([^/]+_sync)/proj_depth/groundtruth/(image_0[23])/(\d+\.png)")
        if match.groups() in images
    ]


KITTI = Source(
    name="kitti",
    title="KITTI, Eigen split",
    credit="Geiger et al., IJRR 2013; Uhrig et al., 3DV 2017",
    task=DEPTH,
    example="2011_09_26/2011_09_26_drive_0002_sync/image_02/data/0000000069.png (and its proj_depth/groundtruth map)",
    find=_find,
    splits={
        "test": Split(
            652,
            "kitti_depth/eigen_test_files_with_gt.txt",
            "8d0499af9ab4c0d1cd7944d572b0e0e4412feab1e73f4003038426fde699b53a",
        ),
        "val": Split(
            800,
            "kitti_depth/eigen_val_from_train_800.txt",
            "ae2d3517206cecd69067ab0133648c76cb529c2b4ab53b0c4094d7c69622336b",
        ),
        "val_small": Split(
            100,
            "kitti_depth/eigen_val_from_train_sub_100.txt",
            "179086297702120f6a1e5f8d430b4f72a3f0fece0d37e8af372a8d4c02743d1d",
        ),
        "all": Split(),
    },
    constants={"depth_scale": 256, "min_depth": 1e-5, "max_depth": 80, "beyond_is_unknown": True, "kitti_cut": True},
)
