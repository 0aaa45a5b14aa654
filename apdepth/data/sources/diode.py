"""DIODE. Its own mask decides what is valid; a protocol may narrow that."""

from apdepth.data.depth_rows import DEPTH
from apdepth.data.sources.source import Source, Split, matches, under_split_folder
from apdepth.data.task import Sample
from apdepth.io.roots import Root


def _find(root: Root, split: str) -> list[Sample]:
    samples = [
        {
            "image_file": match.string,
            "depth_file": f"{base}{match[1]}_depth.npy",
            "valid_file": f"{base}{match[1]}_depth_mask.npy",
        }
        for base, match in matches(root, r"((?:indoors|outdoor)/[^/]+/[^/]+/[^/]+)\.png")
    ]
    return under_split_folder(root, samples, split, ("train", "val"))


DIODE = Source(
    name="diode",
    title="DIODE",
    credit="Vasiljevic et al., 2019",
    task=DEPTH,
    example="indoors/scene_00021/scan_00189/00021_00189_indoors_200_010.png",
    find=_find,
    splits={
        "val": Split(
            771,
            "diode_depth/diode_val_all_filename_list.txt",
            "657e430e9e75530c91a9fa4f355234a71a5a0f1060381f0966feabc3643178ce",
        )
    },
    constants={"depth_scale": 1},
    list_columns=("image_file", "depth_file", "valid_file"),
)
