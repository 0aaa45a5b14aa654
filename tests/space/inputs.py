from pathlib import Path

import av
import numpy as np
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"
LEFT, RIGHT = (str(EXAMPLES / f"stereo/motorcycle_{side}.jpg") for side in ("left", "right"))


def side_by_side(path):
    Image.fromarray(np.hstack([Image.open(view).resize((320, 216)) for view in (LEFT, RIGHT)])).save(path)
    return path


def rig_in_millimeters(path):
    """For the views of `side_by_side`."""
    rows = "300, 0, 160, {}, 0, 300, 108, 0, 0, 0, 1, 0"
    path.write_text(f"P1: [{rows.format(0)}]\nP2: [{rows.format(-36000)}]\n")
    return path


def write_clip(path, frame, seconds, codec="libx264"):
    """At one frame a second."""
    with av.open(str(path), "w", format="mov") as clip:
        options = {"x265-params": "log-level=none"}
        stream = clip.add_stream(codec, rate=1, width=frame.width, height=frame.height, options=options)
        for _ in range(seconds):
            clip.mux(stream.encode(av.VideoFrame.from_image(frame)))
        clip.mux(stream.encode())
    return path
