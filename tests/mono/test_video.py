import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import apdepth
from apdepth.cli import main
from apdepth.io.videos import open_clip
from apdepth.mono.temporal_smoothing import TemporalSmoother

EXAMPLES = Path(__file__).parents[2] / "examples"
ROOM, CAT = (np.array(apdepth.read_image(EXAMPLES / f"{n}.jpg").resize((160, 120))) for n in ("motorcycle", "cat"))
FLOOR = np.linspace(1, 0.3, 120, dtype=np.float32)[:, None].repeat(160, 1)


class Steadier(TemporalSmoother):
    def __call__(self, image, depth):
        return super().__call__(image, depth, 1 / (2 + depth))[0]


def unsteady(depth, rng):
    return (depth * rng.uniform(0.8, 1.2) + rng.normal(0, 0.05) + rng.normal(0, 0.005, depth.shape)).astype(np.float32)


def write_video(path, frames, rate=Fraction(30000, 1001), rotation=0, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264", rate, width=frames[0].shape[1], height=frames[0].shape[0])
        stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame))))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("seed", range(3))
def test_the_background_is_steady_and_a_mover_leaves_no_ghost(seed):
    rng, steady, results = np.random.default_rng(seed), Steadier(), []
    for index in range(16):
        image, depth, box = ROOM.copy(), FLOOR.copy(), np.s_[50:90, 7 * index : 7 * index + 30]
        image[box], depth[box] = CAT[40:80, 60:90], 0
        results.append(steady(image, unsteady(depth, rng) if index else depth))
        assert np.abs(results[-1] - depth).max() < 0.05
    assert steady.shot == 0
    assert np.abs(np.diff(results, axis=0))[:, :40].mean() < 0.002


def test_a_long_shot_keeps_its_scale_and_a_cut_restarts_it():
    rng, steady = np.random.default_rng(0), Steadier()
    results = [steady(ROOM, unsteady(FLOOR, rng) if index else FLOOR) for index in range(60)]
    assert np.abs(results[-1] - FLOOR).mean() < 0.005
    assert np.array_equal(steady(CAT, 1 - FLOOR), 1 - FLOOR)
    assert steady.shot == 1


def test_a_pan_is_no_cut():
    rng, steady, depth = np.random.default_rng(0), Steadier(), FLOOR * np.linspace(0.5, 1, 160, dtype=np.float32)
    for left in range(0, 40, 4):
        view = np.s_[:, left : left + 120]
        result = steady(ROOM[view], unsteady(depth[view], rng) if left else depth[view])
    assert steady.shot == 0
    assert np.abs(result - depth[view]).mean() < 0.03


def test_rate_rotation_cuts_and_lossless_depth(tiny_folder, tmp_path):
    source = write_video(tmp_path / "my.clip.MOV", [np.rot90(ROOM)] * 3 + [np.rot90(CAT)] * 2, rotation=-90)
    with open_clip(source) as clip:
        assert np.abs(np.array(next(clip.frames)[0], int) - ROOM).mean() < 15
    flags = ["--model", str(tiny_folder), "--processing_resolution", "48", "--save_depth"]
    assert main(["video", str(source), "--output_dir", str(tmp_path / "out"), *flags]) == 0
    with open_clip(tmp_path / "out/my.clip_depth.mp4") as clip:
        assert clip.rate == Fraction(30000, 1001)
        assert [(picture.size, time * clip.rate) for picture, time in clip.frames] == [
            ((160, 120), i) for i in range(5)
        ]
    assert json.loads((tmp_path / "out/my.clip_depth.json").read_text())["shot_starts"] == [0, 3]
    assert [np.load(path).shape for path in (tmp_path / "out/my.clip_depth_npy").iterdir()] == [(120, 160)] * 5


def test_frames_are_taken_in_the_order_of_their_numbers(tiny, tmp_path):
    (tmp_path / "shot").mkdir()
    for number in (1, 2, 10):
        Image.new("L", (33, 21), number).save(tmp_path / f"shot/frame{number}.png")
    with open_clip(tmp_path / "shot") as clip:
        assert [picture.getpixel((0, 0))[0] for picture, _ in clip.frames] == [1, 2, 10]
    with open_clip(apdepth.predict_video(tiny, tmp_path / "shot", tmp_path, fps=Fraction(12))) as clip:
        assert (clip.rate, len(list(clip.frames))) == (12, 3)


@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_an_unreadable_video_is_named_and_leaves_nothing(tiny, tmp_path, kept):
    noise = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), dtype=np.uint8)
    source = write_video(tmp_path / "cut.mp4", noise, movflags="faststart")
    source.write_bytes(source.read_bytes()[: int(source.stat().st_size * kept)])
    with pytest.raises(ValueError, match=r"cannot read .*cut\.mp4"):
        apdepth.predict_video(tiny, source, tmp_path / "out", save_depth=True)
    assert not list((tmp_path / "out").rglob("*"))
