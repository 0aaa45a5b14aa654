"""`apdepth video`: steady depth for a video or a folder of frames."""

import argparse
from fractions import Fraction
from pathlib import Path
from typing import Any

from apdepth.cli.model_options import add_model_options, add_resolution_option, load_model
from apdepth.cli.numbers import positive
from apdepth.cli.starting import collector_paused
from apdepth.extras import require_extra


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        "video",
        help="write a depth video",
        description="Write <stem>_depth.mp4: relative depth in color, on one scale for each shot.",
    )
    parser.add_argument("input", type=Path, metavar="INPUT", help="a video, or a folder of numbered frames")
    parser.add_argument("--output_dir", type=Path, required=True)
    add_model_options(parser)
    add_resolution_option(parser)
    parser.add_argument("--save_depth", action="store_true", help="also write each frame's float32 map")
    parser.add_argument("--color_map", default="Spectral", help="a matplotlib color map (default: Spectral)")
    parser.add_argument("--fps", type=positive, help="the rate of a folder of frames (default: 30)")
    return parser


def run(options: argparse.Namespace) -> int:
    require_extra("video")
    if not options.input.exists():
        raise FileNotFoundError(f"{options.input} does not exist")

    with collector_paused():
        from apdepth.inference.video import predict_video

    written = predict_video(
        load_model(options),
        options.input,
        options.output_dir,
        save_depth=options.save_depth,
        color_map=options.color_map,
        processing_resolution=options.processing_resolution,
        fps=options.fps and Fraction(options.fps).limit_denominator(1001),
    )
    print(f"Relative depth written to {written}")
    return 0
