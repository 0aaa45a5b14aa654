"""`apdepth predict`: depth maps for files and folders."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from apdepth.cli.model_options import add_model_options, load_model


def _at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        "predict",
        help="write depth maps for photos",
        description="Write each photo's relative depth (0 near, 1 far) to depth_npy/, depth_bw/ and depth_colored/.",
    )
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="photos, or folders to search in depth")
    parser.add_argument("--output_dir", type=Path, required=True)
    add_model_options(parser)
    parser.add_argument(
        "--processing_resolution",
        type=_at_least(0),
        metavar="PIXELS",
        help="the longer side at which the model runs; 0 keeps each photo's size (default: the model's)",
    )
    parser.add_argument(
        "--output_processing_resolution", action="store_true", help="do not resize the maps back to the photo's size"
    )
    parser.add_argument("--resample_method", choices=["bilinear", "bicubic", "nearest"], default="bilinear")
    parser.add_argument("--color_map", default="Spectral", help="a matplotlib colour map, or none (default: Spectral)")
    parser.add_argument("--batch_size", type=_at_least(1), default=1)
    parser.add_argument("--skip_existing", action="store_true", help="skip photos whose files are already written")
    return parser


def run(options: argparse.Namespace) -> int:
    from PIL import Image
    from tqdm import tqdm

    from apdepth.cli.processes import launched_processes
    from apdepth.io.photo_search import find_photos
    from apdepth.mono.batch_prediction import predict_files
    from apdepth.mono.result_files import ResultFiles

    Image.MAX_IMAGE_PIXELS = None  # `read_image` has its own limit, which admits a 200-megapixel phone.
    files = ResultFiles(options.output_dir, None if options.color_map.lower() == "none" else options.color_map)
    photos, problems = find_photos(options.inputs, ignored_folders=files.folders())
    if not photos:
        raise ValueError("; ".join(problems))
    for problem in problems:
        print(f"apdepth: error: {problem}", file=sys.stderr)

    with launched_processes() as (rank, count):
        share = photos[rank::count]
        todo = [photo for photo in share if not (options.skip_existing and files.are_finished(photo))]
        failed = 0
        if todo:
            pipeline = load_model(options)
            pipeline.set_progress_bar_config(disable=True)
            options.output_dir.mkdir(parents=True, exist_ok=True)
            results = predict_files(
                pipeline,
                todo,
                files,
                processing_resolution=options.processing_resolution,
                match_input_resolution=not options.output_processing_resolution,
                resample_method=options.resample_method,
                batch_size=options.batch_size,
            )
            for error in filter(None, tqdm(results, total=len(todo), unit="photo", disable=rank > 0)):
                tqdm.write(f"apdepth: error: {error}", file=sys.stderr)
                failed += 1
        print(
            f"{len(todo) - failed} written to {options.output_dir}, {len(share) - len(todo)} skipped, {failed} failed"
        )
    return 1 if failed or problems else 0
