"""Small datasets in the exact layouts of the real ones."""

import json
import tarfile
import zlib

import numpy as np
from PIL import Image

KITTI_SIZE = (375, 1242)
KITTI_CALIBRATION = """calib_time: 09-Jan-2012 13:57:47
P_rect_02: 7.0e+02 0 6.0e+02 4.2e+01 0 7.1e+02 1.7e+02 0.2 0 0 1 0.003
P_rect_03: 7.0e+02 0 6.0e+02 -3.36e+02 0 7.1e+02 1.7e+02 2.2 0 0 1 0.003
"""
MIDDLEBURY_CALIBRATION = """cam0=[1000 0 290; 0 1000 250; 0 0 1]
cam1=[1000 0 320; 0 1000 250; 0 0 1]
doffs=30
baseline=193.5
"""


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        Image.fromarray(content).save(path, compress_level=1)
    return path


def photo(size=(24, 32), name=""):
    blocks = np.random.default_rng(zlib.crc32(name.encode())).integers(256, size=(3, 4, 3), dtype=np.uint8)
    return np.array(Image.fromarray(blocks).resize(size[::-1], Image.Resampling.NEAREST))


def meters(size=(24, 32)):
    """2 to 6 m in steps of 0.25, which every stored unit holds exactly, with a hole at the bottom center."""
    depth = np.tile(np.linspace(24, 8, size[0], dtype=np.float32).round()[:, None] / 4, (1, size[1]))
    depth[:, : size[1] // 3] = 2
    depth[-1, size[1] // 2] = 0
    return depth


def stored(scale, size=(24, 32)):
    return (meters(size) * scale).astype(np.uint16)


def pack(folder, tar, prefix="."):
    tar.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(tar, "w") as archive:
        archive.add(folder, arcname=prefix)
    return tar


def write_metadata(folder, rows):
    return save(folder / "metadata.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def own_folder(folder, count=3, sources=("lab",)):
    rows = []
    for index in range(count):
        name = f"{sources[index % len(sources)]}/{index}"
        save(folder / f"{name}_rgb.png", photo(name=name))
        save(folder / f"{name}_depth.png", stored(1000 + 100 * index))
        files = {"rgb": f"{name}_rgb.png", "depth": f"{name}_depth.png"}
        rows.append({"id": name, "source": name.split("/")[0], "depth_scale": 1000} | files)
    write_metadata(folder, rows)
    return folder


def nyu(root, numbers=(1, 2), split="test"):
    for number in numbers:
        scene = root / split / "kitchen_0004"
        save(scene / f"rgb_{number:04}.png", photo((48, 64), f"{number}"))
        save(scene / f"depth_{number:04}.png", stored(1000, (48, 64)))
        save(scene / f"filled_{number:04}.png", stored(500, (48, 64)))
    return root


def kitti(root):
    drive = "2011_09_26_drive_0002_sync"
    for frame in (69, 75):
        save(root / f"2011_09_26/{drive}/image_02/data/{frame:010}.png", photo(KITTI_SIZE))
    save(root / f"{drive}/proj_depth/groundtruth/image_02/{69:010}.png", stored(256, KITTI_SIZE))
    return root


def vkitti(root, rgb="rgb", depth="depth"):
    for scene, variation in (("Scene02", "clone"), ("Scene02", "fog"), ("Scene01", "sunset")):
        centimeters = stored(100, KITTI_SIZE)
        centimeters[:40], centimeters[40] = 65535, 8000
        save(root / f"{rgb}/{scene}/{variation}/frames/rgb/Camera_0/rgb_00000.jpg", photo(KITTI_SIZE))
        save(root / f"{depth}/{scene}/{variation}/frames/depth/Camera_0/depth_00000.png", centimeters)
    return root


def hypersim(root, frames=2):
    for frame in range(frames):
        save(root / f"train/ai_001_001/rgb_cam_00_fr{frame:04}.png", photo())
        save(root / f"train/ai_001_001/depth_plane_cam_00_fr{frame:04}.png", stored(1000))
    return root


def eth3d(root):
    save(root / "rgb/office/images/dslr_images/DSC_0219.JPG", photo())
    depth = np.where(meters() > 0, meters(), np.inf).astype("<f4")
    save(root / "depth/office_dslr_depth/office/ground_truth_depth/dslr_images/DSC_0219.JPG", depth.tobytes())
    return root


def scannet(root):
    save(root / "scene0406_02/color/000300.jpg", photo())
    save(root / "scene0406_02/depth/000300.png", stored(1000))
    return root


def diode(root):
    for place in ("indoors", "outdoor"):
        stem = f"{place}/scene_00021/scan_00189/00021_00189_{place}_200_010"
        save(root / f"{stem}.png", photo())
        save(root / f"{stem}_depth.npy", np.where(meters() > 0, meters(), 9)[..., None])
        save(root / f"{stem}_depth_mask.npy", (meters() > 0).astype(np.float32))
    return root


def stereo_pair(size=(40, 96), shift=5):
    """Random texture at one disparity."""
    wide = np.random.default_rng(0).integers(256, size=(size[0], size[1] + shift, 3), dtype=np.uint8)
    return wide[:, :-shift], wide[:, shift:], np.full(size, shift, dtype=np.float32)


def kitti_benchmark(root, left, right, suffix):
    left_view, right_view, disparity = stereo_pair()
    labeled = (disparity * 256).astype(np.uint16)
    for half in ("training", "testing"):
        for frame in ("10", "11"):
            save(root / f"{half}/{left}/000000_{frame}.png", left_view)
            save(root / f"{half}/{right}/000000_{frame}.png", right_view)
    save(root / f"training/disp_occ{suffix}/000000_10.png", labeled)
    save(root / f"training/disp_noc{suffix}/000000_10.png", labeled * (np.arange(96) >= 5))
    return root


def own_rig(folder, count=3):
    for index in range(count):
        for name, content in zip(
            ("left/{}.png", "right/{}.png", "disp/{}.npy"), stereo_pair(shift=5 + index), strict=True
        ):
            save(folder / name.format(index), content)
    save(folder / "calib.txt", "cam0=[100 0 48; 0 100 20; 0 0 1]\ndoffs=0\nbaseline=120\n")
    return folder


def assert_same_rows(actual, expected):
    assert len(actual) == len(expected)
    for row, expected_row in zip(actual, expected, strict=True):
        np.testing.assert_equal(row, expected_row)
