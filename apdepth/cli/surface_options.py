"""The flags that ask for point clouds and meshes."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apdepth.cli.numbers import positive
from apdepth.errors import InputError
from apdepth.extras import require_extra

if TYPE_CHECKING:
    from apdepth.mono.photo_surfaces import PhotoSurfaces


def add_surface_options(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("3D files, in color")
    group.add_argument("--point_cloud", type=str.lower, choices=["ply", "glb"])
    group.add_argument("--mesh", type=str.lower, choices=["ply", "glb"])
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
