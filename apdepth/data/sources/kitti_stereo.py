"""KITTI's stereo data: the raw drives, and the 2012 and 2015 benchmarks."""

from dataclasses import dataclass

from apdepth.data.sources.source import Source, Split, matches, under_split_folder
from apdepth.data.stereo_rows import STEREO
from apdepth.data.task import Sample
from apdepth.io.roots import Root


def _find_raw(root: Root, split: str) -> list[Sample]:
    present = set(root.names)
    samples = []
    for date_folder, match in matches(root, r"([^/]+_sync)/image_02/data/(\d{10})\.png"):
        drive, frame = date_folder + match[1], int(match[2])
        sample = {
            f"{view}{moment}_file": f"{drive}/{camera}/data/{frame + step:010}.png"
            for step, moment in enumerate(("", "_next"))
            for view, camera in (("left", "image_02"), ("right", "image_03"))
        }
        if sample["left_next_file"] in present:
            samples.append(sample | {"calibration_file": f"{date_folder}calib_cam_to_cam.txt"})
    return samples


@dataclass(frozen=True)
class _Benchmark:
    """Finds the labeled pairs under their official folder names, or renamed to `image_0` and `image_1`."""

    count: int
    color_folders: tuple[str, str]
    map_suffix: str

    def __call__(self, root: Root, split: str) -> list[Sample]:
        # 2012 has gray images in image_0, so the color folders come first.
        for left, right in (self.color_folders, ("image_0", "image_1")):
            found = [{"left_file": match.string} for _, match in matches(root, rf"{left}/\d{{6}}_10\.png")]
            if found := under_split_folder(root, found, split, ("training", "testing")):
                present, is_whole = set(root.names), len(found) == self.count
                return [self._sample(pair["left_file"], left, right, present, is_whole) for pair in found]
        return []

    def _sample(self, left_file: str, left: str, right: str, present: set[str], is_whole: bool) -> Sample:
        base, _, name = left_file.rpartition(f"{left}/")
        labeled, visible = (f"{base}disp_{kind}{self.map_suffix}/{name}" for kind in ("occ", "noc"))
        calibrations = (f"{base}{folder}/{name[:6]}.txt" for folder in ("calib_cam_to_cam", "calib"))
        sample = {
            "left_file": left_file,
            "right_file": f"{base}{right}/{name}",
            "calibration_file": next((path for path in calibrations if path in present), None),
        }
        # An extract may have either map. The whole set needs both, or its score would not be the official one.
        if is_whole or {labeled, visible} <= present:
            return sample | {"disparity_file": labeled, "visible_file": visible}
        if visible in present:
            return sample | {"disparity_file": visible, "includes_occluded": False}
        return sample | {"disparity_file": labeled}


def _benchmark_source(year: int, credit: str, find: _Benchmark) -> Source:
    return Source(
        name=f"kitti{year}",
        title=f"KITTI Stereo {year}",
        credit=credit,
        task=STEREO,
        example=f"training/{find.color_folders[0]}/000000_10.png",
        find=find,
        splits={"training": Split(find.count)},
        constants={"disparity_scale": 256},
        list_columns=("left_file", "right_file", "disparity_file", "visible_file"),
    )


KITTI_2012 = _benchmark_source(2012, "Geiger et al., CVPR 2012", _Benchmark(194, ("colored_0", "colored_1"), ""))
KITTI_2015 = _benchmark_source(2015, "Menze and Geiger, CVPR 2015", _Benchmark(200, ("image_2", "image_3"), "_0"))
KITTI_RAW = Source(
    name="kitti_raw",
    title="KITTI raw",
    credit="Geiger et al., IJRR 2013",
    task=STEREO,
    example="2011_09_26/2011_09_26_drive_0001_sync/image_02/data/0000000000.png",
    find=_find_raw,
    splits={"all": Split()},
    list_columns=("left_file", "right_file", "left_next_file", "right_next_file", "calibration_file"),
)
