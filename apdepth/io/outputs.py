"""Writing one result file, atomically."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

from apdepth.io.atomic import atomic_file
from apdepth.io.png import encode_png

Content = np.ndarray | Image.Image | bytes


def write_output(path: Path, content: Content, meaning: str = "") -> None:
    """An array as .npy, a picture as a PNG that carries `meaning`, or bytes as they are."""
    with atomic_file(path) as scratch:
        if isinstance(content, np.ndarray):
            with scratch.open("wb") as file:
                # Given a real file, NumPy writes in a way that hides why it failed.
                np.save(SimpleNamespace(write=file.write), content)
        elif isinstance(content, bytes):
            scratch.write_bytes(content)
        else:
            scratch.write_bytes(encode_png(content, meaning))
