"""The flags that choose the outputs, point clouds and meshes."""

import argparse
from typing import TYPE_CHECKING, Any

from apdepth.cli.numbers import at_least
from apdepth.errors import InputError

if TYPE_CHECKING:
    from apdepth.results.outputs import Outputs

_NAMES = ("depth_npy", "depth_bw", "depth_colored", "disparity", "control", "normals", "sky", "exr", "depth")


def _output_name(text: str) -> str:
    if text.lower() not in _NAMES:
        raise argparse.ArgumentTypeError(f"{text} is none of {', '.join(_NAMES)}. Put inputs before --outputs")
    return text.lower()


def add_output_options(parser: argparse.ArgumentParser, default: tuple[str, ...] = ()) -> None:
    parser.add_argument(
        "--outputs",
        nargs="+",
        action="extend",
        type=_output_name,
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
