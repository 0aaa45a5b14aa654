"""The Middlebury stereo scenes, whose file names and units changed over the years."""

from apdepth.data.sources.source import Source, Split, matches
from apdepth.data.stereo_rows import STEREO
from apdepth.data.task import Sample
from apdepth.io.maps import read_map
from apdepth.io.roots import Root

# The disparity file tells the year, and so the names of the two views.
_VIEWS = {
    "disp0GT.pfm": ("im0.png", "im1.png"),
    "disp0.pfm": ("im0.png", "im1.png"),
    "disp1.png": ("view1.png", "view5.png"),
    "disp2.png": ("im2.png", "im6.png"),
    "disp2.pgm": ("im2.ppm", "im6.ppm"),
}
_FULL_WIDTH_2003, _FULL_WIDTH_2006, _SCALE_2001 = 1800, 1330, 8


def _integer_scale(root: Root, name: str) -> int:
    """From 2003 to 2006, a reduced scene stores its disparity in pixels of the full size."""
    width = read_map(root.open(name)).shape[1]
    if name.endswith("disp1.png"):
        return max(round(_FULL_WIDTH_2006 / width), 1)
    return _FULL_WIDTH_2003 // width if _FULL_WIDTH_2003 % width == 0 else _SCALE_2001


def _find(root: Root, split: str) -> list[Sample]:
    samples = []
    for scene, match in matches(root, "|".join(_VIEWS)):
        left, right = _VIEWS[match[0]]
        sample: Sample = {"left_file": scene + left, "right_file": scene + right, "disparity_file": match.string}
        if not match[0].endswith(".pfm"):
            sample["disparity_scale"] = _integer_scale(root, match.string)
        for column, name in (("visible_file", "mask0nocc.png"), ("calibration_file", "calib.txt")):
            if root.locate(scene + name):
                sample[column] = scene + name
        samples.append(sample)
    return samples


MIDDLEBURY = Source(
    name="middlebury",
    title="Middlebury stereo",
    credit="Scharstein and Szeliski, IJCV 2002; Scharstein et al., GCPR 2014",
    task=STEREO,
    example="trainingQ/Motorcycle/disp0GT.pfm",
    find=_find,
    splits={"all": Split()},
    list_columns=("left_file", "right_file", "disparity_file", "visible_file"),
)
