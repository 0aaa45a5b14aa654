"""Float depth for compositors."""

import io

import numpy as np

from apdepth.extras import require_extra


def encode_exr(depth: np.ndarray, note: str) -> bytes:
    """32-bit depth in `Z`, where compositors look for it, and as gray for programs that only read pictures."""
    require_extra("3d")
    import OpenEXR

    plane, stream = np.ascontiguousarray(depth, np.float32), io.BytesIO()
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage, "comments": note}
    OpenEXR.File(header, dict.fromkeys("RGBZ", plane)).write(stream)
    return stream.getvalue()
