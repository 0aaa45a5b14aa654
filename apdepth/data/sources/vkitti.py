"""Virtual KITTI 2: the RGB and depth downloads, unpacked into `rgb/` and `depth/` or over each other."""

from apdepth.data.depth_rows import DEPTH
from apdepth.data.sources.source import Source, Split, matches
from apdepth.data.task import Sample
from apdepth.io.roots import Root

_SCENES = {"train": "02|06|18|20", "val": "01"}
_VARIATIONS = "clone|15-deg-left|15-deg-right|morning|overcast|sunset"


def _find(root: Root, split: str) -> list[Sample]:
    pattern = rf"(?:[^/]*rgb/)?Scene(?:{_SCENES[split]})/(?:{_VARIATIONS})/frames/rgb/Camera_\d/rgb_\d+\.jpg"
    return [
        {"image_file": match.string, "depth_file": base + match[0].replace("rgb", "depth").replace(".jpg", ".png")}
        for base, match in matches(root, pattern)
    ]


VKITTI = Source(
    name="vkitti",
    title="Virtual KITTI 2",
    credit="Cabon, Murray and Humenberger, 2020",
    task=DEPTH,
    example="rgb/Scene02/clone/frames/rgb/Camera_0/rgb_00000.jpg",
    find=_find,
    splits={"val": Split(5364), "train": Split(20148)},
    constants={"depth_scale": 100, "min_depth": 1e-5, "max_depth": 80, "stored_sky": 65535, "kitti_cut": True},
)
