"""NYU Depth v2's labeled MATLAB file as images with raw (not in-painted) depth."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import scipy.io

from apdepth.errors import InputError

from .frames import Frame, convert_all


@dataclass(frozen=True)
class _NyuFrame(Frame):
    position: int


def read_splits(splits_file: Path) -> dict[str, list[int]]:
    """The official image numbers of each split, which count from 1."""
    try:
        table = scipy.io.loadmat(splits_file)
        return {split: table[f"{split}Ndxs"].ravel().tolist() for split in ("train", "test")}
    except (KeyError, ValueError, NotImplementedError, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"{splits_file} is not NYU's splits.mat: {error}") from error


def _convert(frame: _NyuFrame) -> None:
    with h5py.File(frame.inputs[0]) as file:  # MATLAB stores the axes in reverse order.
        frame.write(file["images"][frame.position].T, file["rawDepths"][frame.position].T)


def prepare_nyu(labeled_file: Path, splits_file: Path, folder: Path, workers: int | None = None) -> int:
    """Write `folder/<split>/<scene>/`, named as in Marigold's archive. Returns the number of frames."""
    splits = read_splits(splits_file)
    try:
        with h5py.File(labeled_file) as file:
            scenes = [file[name][:].astype("<u2").tobytes().decode("utf-16-le") for name in file["scenes"][:].ravel()]
    except (OSError, KeyError) as error:
        raise InputError(f"cannot read {labeled_file} as nyu_depth_v2_labeled.mat: {error}") from error
    if (last := max(map(max, splits.values()))) > len(scenes):
        raise InputError(f"{labeled_file} has {len(scenes)} images, but {splits_file} names image {last}")
    frames = [
        _NyuFrame(
            inputs=(labeled_file,),
            image_path=folder / split / scenes[number - 1] / f"rgb_{number:04}.png",
            depth_path=folder / split / scenes[number - 1] / f"depth_{number:04}.png",
            position=number - 1,
        )
        for split, numbers in splits.items()
        for number in numbers
    ]
    convert_all(_convert, frames, workers)
    return len(frames)
