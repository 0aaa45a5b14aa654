"""The flags that choose the outputs, point clouds and meshes."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apdepth.cli.numbers import at_least, positive
from apdepth.errors import InputError
from apdepth.extras import require_extra

if TYPE_CHECKING:
    from apdepth.mono.photo_surfaces import PhotoSurfaces
    from apdepth.results.outputs import Outputs

_NAMES = ("depth_npy", "depth_bw", "depth_colored", "disparity", "normals", "sky", "exr", "depth")


def add_output_options(parser: argparse.ArgumentParser, default: tuple[str, ...] = ()) -> None:
    parser.add_argument(
        "--outputs",
        nargs="+",
        action="extend",
        type=str.lower,
        choices=_NAMES,
        metavar="NAME",
        help=f"the maps to write, each in its folder: {', '.join(_NAMES)} (default: {' '.join(default) or 'none'})",
    )
    parser.set_defaults(default_outputs=default)


def chosen_outputs(options: argparse.Namespace) -> "Outputs":
    """From `--outputs`, and from those of the color map and 3D flags that the command has."""
    from apdepth.results.outputs import Outputs

    names = options.outputs or options.default_outputs
    flags = ("color_map", "point_cloud", "mesh", "max_vertices")
    given = {flag: getattr(options, flag) for flag in flags if getattr(options, flag, None)}
    if "max_vertices" in given and not (options.point_cloud or options.mesh):
        raise InputError("--max_vertices is for --point_cloud or --mesh")
    if given.get("color_map", "").lower() == "none":
        names = [name for name in names if name != "depth_colored"]
    return Outputs(names, **given)


def add_surface_options(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("3D files, in color")
    group.add_argument("--point_cloud", type=str.lower, choices=["ply", "glb"])
    group.add_argument("--mesh", type=str.lower, choices=["ply", "glb"], help="a GLB has the photo as its texture")
    group.add_argument("--max_vertices", type=at_least(1), metavar="N", help="in each file (default: a million)")
    return group


def add_camera_options(group: Any) -> None:
    camera = group.add_mutually_exclusive_group()
    camera.add_argument("--focal_length", type=positive, metavar="PIXELS", help="(default: from EXIF)")
    camera.add_argument(
        "--field_of_view", type=positive, metavar="DEGREES", help="across the longer side (default without EXIF: 60)"
    )
    camera.add_argument("--calib", type=Path, metavar="FILE", help="KITTI, Middlebury or OpenCV YAML")
    group.add_argument(
        "--depth_range", type=positive, nargs=2, metavar=("NEAR", "FAR"), help="without --sparse_depth (default: 1 4)"
    )


def photo_surfaces(options: argparse.Namespace) -> "PhotoSurfaces | None":
    from apdepth.geometry.cameras import Intrinsics
    from apdepth.mono.photo_surfaces import ASSUMED_RANGE, PhotoSurfaces

    if not (options.point_cloud or options.mesh):
        if options.focal_length or options.field_of_view or options.calib or options.depth_range:
            raise InputError("a camera and a depth range are for --point_cloud or --mesh")
        return None
    require_extra("3d")
    near, far = options.depth_range or ASSUMED_RANGE
    if near >= far or (options.depth_range and options.sparse_depth):
        raise InputError("--depth_range is the near distance and then the far one, for use without --sparse_depth")
    camera: Any = None
    if options.calib:
        from apdepth.stereo.rig import read_intrinsics

        camera = partial(read_intrinsics, options.calib)
    elif options.focal_length:
        camera = partial(Intrinsics.centered, options.focal_length)
    elif options.field_of_view:
        camera = partial(Intrinsics.from_field_of_view, options.field_of_view)
    return PhotoSurfaces(options.point_cloud, options.mesh, camera, (near, far))
