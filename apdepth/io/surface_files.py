"""PLY and GLB files."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from apdepth.errors import InputError
from apdepth.extras import require_extra
from apdepth.io.outputs import write_output


def write_surface(path: str | PathLike[str], surface: Any, mesh: bool = False, note: str = "") -> None:
    """Write what `unproject` gave, in the format of the path's suffix. `note`, one line, says what the units are."""
    write_output(Path(path), encode_surface(surface, Path(path).suffix, mesh, note))


def _unlit(gltf: dict[str, Any]) -> None:
    """A photo's colors are lit already. glTF's default material is a one-sided metal, which viewers draw dark."""
    gltf["materials"] = [{"doubleSided": True, "extensions": {"KHR_materials_unlit": {}}}]
    gltf["extensionsUsed"] = ["KHR_materials_unlit"]
    gltf["meshes"][0]["primitives"][0]["material"] = 0


def encode_surface(surface: Any, suffix: str, mesh: bool, note: str) -> bytes:
    require_extra("3d")
    import trimesh

    suffix, colors, note = suffix.lower(), surface.colors, " ".join(note.split())
    if suffix not in (".ply", ".glb"):
        raise InputError(f"a surface is written as .ply or .glb, not as {suffix!r}")
    if mesh and not len(surface.faces):
        raise InputError("no three neighboring pixels have a usable depth, so there is no mesh")
    if suffix == ".glb":  # glTF's vertex colors are linear.
        colors = (255 * np.linspace(0, 1, 256) ** 2.2).round().astype(np.uint8)[colors]
    if mesh:
        geometry = trimesh.Trimesh(surface.vertices, surface.faces, vertex_colors=colors, process=False)
    else:
        geometry = trimesh.PointCloud(surface.vertices, colors)
    if suffix == ".glb":
        return trimesh.Scene(geometry, metadata={"depth": note}).export(file_type="glb", tree_postprocessor=_unlit)
    return geometry.export(file_type="ply").replace(b"element", f"comment {note}\nelement".encode(), 1)
