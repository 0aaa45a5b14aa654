"""`apdepth export`: a model as ONNX."""

import argparse
from pathlib import Path
from typing import Any

from apdepth.cli.model_options import add_checkpoint_options
from apdepth.errors import InputError
from apdepth.extras import require_extra


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        "export", help="write a model as ONNX", description="Write a float32 ONNX model with free height and width."
    )
    parser.add_argument("output", type=Path, metavar="FILE.onnx")
    add_checkpoint_options(parser)
    parser.add_argument("--stereo", action="store_true", help="--model is a stereo model (default: the bundled one)")
    parser.add_argument("--disparity", action="store_true", help="add disparity up to scale, as a second output")
    return parser


def run(options: argparse.Namespace) -> int:
    require_extra("onnx")
    if options.stereo and (options.prior or options.base):
        raise InputError("a stereo model takes no --prior or --base")

    import apdepth

    if options.stereo:
        model = apdepth.load_stereo(options.model, "cpu")
    else:
        model = apdepth.load(options.model, options.prior, "cpu", base=options.base)
    apdepth.export_onnx(model, options.output, options.disparity)
    print(f"Wrote {options.output}")
    return 0
