"""`apdepth stereo`: disparity, occlusion and depth for rectified pairs."""

import argparse
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apdepth.cli.numbers import finite, positive
from apdepth.cli.starting import collector_paused
from apdepth.cli.surface_options import add_surface_options
from apdepth.errors import InputError
from apdepth.extras import require_extra

if TYPE_CHECKING:
    import numpy as np

    from apdepth.geometry.cameras import StereoCamera
    from apdepth.stereo import StereoModel


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        "stereo",
        help="write disparity maps for rectified stereo pairs",
        description="For each pair, write <left stem>_disp.npy (pixels), _disp.png (KITTI's 16 bits), "
        "_disp_colored.png and _occlusion.png, and with a calibration _depth_m.npy (meters).",
    )
    parser.add_argument("left", type=Path, metavar="LEFT", help="the left camera's image, or a folder of them")
    parser.add_argument("right", type=Path, metavar="RIGHT", help="the right camera's; folders are paired by name")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--model", help="a name, a folder, a Hub id or a UnOS or BridgeDepthFlow file (default: mini)")
    parser.add_argument("--trust_remote_code", action="store_true", help="run the code of a model of a new type")
    parser.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: the best available)")
    parser.add_argument(
        "--dtype", choices=["float32", "float16", "bfloat16"], help="(default: float32, or float16 for mini on CUDA)"
    )
    parser.add_argument(
        "--max_disparity", type=positive, metavar="PIXELS", help="the largest to expect (default: measured per pair)"
    )
    parser.add_argument("--no_occlusion", action="store_true", help="skip the occlusion mask")
    parser.add_argument("--no_check", action="store_true", help="match even a pair that looks swapped or unrectified")

    rig = parser.add_argument_group("depth in meters")
    rig.add_argument("--calib", type=Path, metavar="FILE", help="KITTI, Middlebury or OpenCV YAML; or a folder of them")
    rig.add_argument("--calib_unit", choices=["m", "cm", "mm"], help="of a file that does not say (default: m)")
    rig.add_argument("--focal_length", type=positive, metavar="PIXELS", help="with --baseline, in place of --calib")
    rig.add_argument("--baseline", type=positive, metavar="METERS")
    rig.add_argument("--doffs", type=finite, metavar="PIXELS", help="the right principal point's x minus the left's")
    rig.add_argument(
        "--fill",
        nargs="?",
        const="mini",
        metavar="MODEL",
        help="give occluded pixels the depth of a monocular model (default: mini), scaled by the stereo depth",
    )
    add_surface_options(parser)
    return parser


@collector_paused()
def load_stereo_model(options: argparse.Namespace) -> "StereoModel":
    from apdepth.hub.progress import hide_loading_bars
    from apdepth.stereo.loading import load_stereo

    hide_loading_bars()
    return load_stereo(options.model, options.device, options.dtype, options.trust_remote_code)


def _check_rig_flags(options: argparse.Namespace) -> None:
    numbers = [options.focal_length, options.baseline, options.doffs]
    if any(number is not None for number in numbers) and (options.calib or None in numbers[:2]):
        raise InputError("give either --calib, or both --focal_length and --baseline")
    if options.calib_unit and not options.calib:
        raise InputError("--calib_unit is for --calib. --baseline is in meters")
    if (options.fill or options.point_cloud or options.mesh) and not (options.calib or options.baseline):
        raise InputError("--fill and 3D files need --calib, or --focal_length and --baseline")
    if options.fill and options.no_occlusion:
        raise InputError("--fill needs the occlusion mask, so leave out --no_occlusion")
    if options.point_cloud or options.mesh:
        require_extra("3d")


def _calibration_file(calib: Path, name: Path) -> Path:
    """In a folder, each pair has its own file. KITTI's `000007.txt` is for `000007_10.png`."""
    if not calib.is_dir():
        return calib
    stems = (str(name), str(name.with_name(name.name.rpartition("_")[0] or name.name)))
    candidates = [calib / (stem + suffix) for stem in stems for suffix in (".txt", ".yml", ".yaml")]
    return next(filter(Path.is_file, candidates), candidates[0])


def _camera(options: argparse.Namespace, name: Path, size: tuple[int, int]) -> "StereoCamera | None":
    from apdepth.geometry.cameras import StereoCamera
    from apdepth.stereo.rig import read_camera

    if options.calib:
        return read_camera(_calibration_file(options.calib, name), size, options.calib_unit)
    return options.baseline and StereoCamera(options.focal_length, options.baseline, options.doffs or 0)


def _write_surfaces(options: argparse.Namespace, name: Path, depth: "np.ndarray", image: "np.ndarray") -> None:
    from apdepth.geometry.cameras import Intrinsics
    from apdepth.geometry.surfaces import unproject
    from apdepth.io.surface_files import write_surface
    from apdepth.stereo.rig import read_intrinsics

    if options.calib:
        intrinsics = read_intrinsics(_calibration_file(options.calib, name), depth.shape)
    else:
        intrinsics = Intrinsics.centered(options.focal_length, depth.shape)
    surface = unproject(depth, image, intrinsics)
    for kind in ("point_cloud", "mesh"):
        if suffix := getattr(options, kind):
            write_surface(options.output_dir / f"{name}_{kind}.{suffix}", surface, kind == "mesh", "meters")


def run(options: argparse.Namespace) -> int:
    _check_rig_flags(options)

    with collector_paused():
        import numpy as np
        from PIL import Image
        from tqdm import tqdm

        import apdepth
        from apdepth.io.images import read_image
        from apdepth.stereo.matching import match_stereo
        from apdepth.stereo.pairing import PhotoPair, find_pairs
        from apdepth.stereo.result_files import KITTI_LIMIT, write_result
        from apdepth.stereo.rig import read_camera

    @cache
    def say_once(message: str) -> None:
        tqdm.write(message)

    def process(pair: PhotoPair) -> None:
        left, right = read_image(pair.left.path), read_image(pair.right.path)
        camera = _camera(options, pair.left.name, left.size)
        choices = {"occlusion": not options.no_occlusion, "check": not options.no_check}
        result = match_stereo(model, left, right, max_disparity=options.max_disparity, **choices)
        depth = result.depth(camera) if camera else None
        confirmed = depth if depth is None or result.occluded is None else np.where(result.occluded, 0, depth)
        if monocular:
            depth = confirmed = apdepth.fill_depth(monocular(left).prediction, confirmed, left)
        write_result(result, depth, options.output_dir / pair.left.name)
        if confirmed is not None and (options.point_cloud or options.mesh):
            _write_surfaces(options, pair.left.name, confirmed, np.asarray(left))
        if camera:
            say_once(f"Depth is for a focal length of {camera.fx:.6g} px and a baseline of {camera.baseline_m:.4g} m.")
        if result.disparity.max() > KITTI_LIMIT:
            say_once("A KITTI PNG cannot hold disparities from 256 px up, so it has 0 there. The .npy file has all.")

    Image.MAX_IMAGE_PIXELS = None  # `read_image` has its own limit.
    pairs, problems = find_pairs(options.left, options.right, options.output_dir)
    if options.calib and not options.calib.is_dir():
        read_camera(options.calib, unit=options.calib_unit)  # A bad file is reported once, and not for each pair.
    model = load_stereo_model(options)
    monocular = apdepth.load(options.fill, device=options.device) if options.fill else None
    for problem in problems:
        print(f"apdepth: error: {problem}", file=sys.stderr)
    failed = 0
    for pair in tqdm(pairs, unit="pair", disable=len(pairs) < 2):
        try:
            process(pair)
        except (OSError, ValueError) as error:
            tqdm.write(f"apdepth: error: {pair.left.path} and {pair.right.path}: {error}", file=sys.stderr)
            failed += 1
    print(f"{len(pairs) - failed} written to {options.output_dir}, {failed} failed")
    return 1 if failed or problems else 0
