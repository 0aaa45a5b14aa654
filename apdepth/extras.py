"""Features whose libraries are installed on request."""

from importlib.util import find_spec

_MODULES = {
    "3d": ("trimesh", "OpenEXR", "pypcd4"),
    "eval": ("datasets", "cv2"),
    "onnx": ("onnx", "onnxscript"),
    "rig": ("cv2",),
    "video": ("av", "cv2"),
}
_MODULES["train"] = (*_MODULES["eval"], "pydantic", "ruamel")


def require_extra(extra: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise OSError(f"this needs the {extra} extra. In the project's folder, run: pip install '.[{extra}]'")
