"""`apdepth predict`: depth maps for files and folders."""

import argparse
import sys
from pathlib import Path
from typing import Any

from apdepth.cli.model_options import add_model_options, add_resolution_option, load_model
from apdepth.cli.numbers import at_least, positive
from apdepth.cli.starting import collector_paused
from apdepth.cli.surface_options import add_camera_options, add_surface_options, photo_surfaces
from apdepth.errors import InputError


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        "predict",
        help="write depth maps for photos",
        description="Write each photo's relative depth (0 near, 1 far) to depth_npy/, depth_bw/ and depth_colored/.",
    )
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="photos, or folders to search in depth")
    parser.add_argument("--output_dir", type=Path, required=True)
    add_model_options(parser)
    add_resolution_option(parser)
    parser.add_argument(
        "--output_processing_resolution", action="store_true", help="do not resize the maps back to the photo's size"
    )
    parser.add_argument("--resample_method", choices=["bilinear", "bicubic", "nearest"], default="bilinear")
    parser.add_argument("--color_map", default="Spectral", help="a matplotlib color map, or none (default: Spectral)")
    parser.add_argument("--batch_size", type=at_least(1), default=1)
    parser.add_argument("--skip_existing", action="store_true", help="skip photos whose files are already written")
    passes = parser.add_mutually_exclusive_group()
    passes.add_argument(
        "--tiles", type=at_least(1), default=1, metavar="N", help="sharpen a large photo with NxN tiles"
    )
    passes.add_argument(
        "--ensemble_size", type=at_least(1), default=1, metavar="N", help="merge N views, and write their spread"
    )

    meters = parser.add_argument_group("depth in meters, written to depth_m/")
    meters.add_argument(
        "--sparse_depth",
        type=Path,
        metavar="FILE",
        help="measured points: a .npy or 16-bit PNG with 0 for missing, or a CSV of x, y, depth; or a folder of them",
    )
    meters.add_argument(
        "--sparse_depth_scale", type=positive, metavar="UNITS", help="stored units per meter: 1000 for millimeters"
    )
    add_camera_options(add_surface_options(parser))
    return parser


def _check_flags(options: argparse.Namespace) -> None:
    if options.output_processing_resolution and (options.sparse_depth or options.point_cloud or options.mesh):
        raise InputError("meters and 3D files are at the photo's size, so leave out --output_processing_resolution")
    if options.sparse_depth_scale and not options.sparse_depth:
        raise InputError("--sparse_depth_scale is for --sparse_depth")
    if options.sparse_depth and not options.sparse_depth.exists():
        raise FileNotFoundError(f"{options.sparse_depth} does not exist")


def run(options: argparse.Namespace) -> int:
    _check_flags(options)

    with collector_paused():
        from PIL import Image
        from tqdm import tqdm

        from apdepth.cli.processes import launched_processes
        from apdepth.io.photo_search import find_photos
        from apdepth.io.sparse_depth import SparseDepth
        from apdepth.mono.batch_prediction import predict_files
        from apdepth.mono.result_files import ResultFiles
        from apdepth.mono.tuning import spare_compiling

    Image.MAX_IMAGE_PIXELS = None  # `read_image` has its own limit, which admits a 200-megapixel phone.
    files = ResultFiles(
        options.output_dir,
        color_map=None if options.color_map.lower() == "none" else options.color_map,
        has_uncertainty=options.ensemble_size > 1,
        sparse_depth=options.sparse_depth and SparseDepth(options.sparse_depth, options.sparse_depth_scale),
        surfaces=photo_surfaces(options),
    )
    photos, problems = find_photos(options.inputs, ignored_folders=files.folders())
    if not photos:
        raise InputError("; ".join(problems))
    if options.sparse_depth and options.sparse_depth.is_file() and len(photos) > 1:
        raise InputError(
            "--sparse_depth names one photo's points. For several photos, give a folder of files named alike"
        )
    for problem in problems:
        print(f"apdepth: error: {problem}", file=sys.stderr)

    with launched_processes() as (rank, count):
        share = photos[rank::count]
        todo = [photo for photo in share if not (options.skip_existing and files.are_finished(photo))]
        failed = 0
        if todo:
            pipeline = load_model(options)
            pipeline.set_progress_bar_config(disable=True)
            if len(todo) * options.tiles * options.ensemble_size == 1:
                spare_compiling(pipeline)
            files.write_legend()
            results = predict_files(
                pipeline,
                todo,
                files,
                processing_resolution=options.processing_resolution,
                match_input_resolution=not options.output_processing_resolution,
                resample_method=options.resample_method,
                batch_size=options.batch_size,
                ensemble_size=options.ensemble_size,
                tiles=options.tiles,
            )
            for job in tqdm(results, total=len(todo), unit="photo", disable=rank > 0):
                if job.error:
                    tqdm.write(f"apdepth: error: {job.error}", file=sys.stderr)
                    failed += 1
                elif job.report:
                    tqdm.write(f"{job.photo.path}: {job.report}")
        print(
            f"{len(todo) - failed} written to {options.output_dir}, {len(share) - len(todo)} skipped, {failed} failed"
        )
    return 1 if failed or problems else 0
