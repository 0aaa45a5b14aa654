"""The flags that choose a monocular model, shared by the commands and scripts that load one."""

import argparse
from typing import TYPE_CHECKING, Any

from apdepth.cli.numbers import at_least
from apdepth.cli.starting import collector_paused
from apdepth.errors import InputError
from apdepth.model_names import MODELS

if TYPE_CHECKING:
    from apdepth.mono.pipeline_apdepth import ApDepthPipeline

DTYPES = ("float32", "float16", "bfloat16")


def add_checkpoint_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", help=f"{', '.join(MODELS)}; or a pipeline folder, a Hub id or a training checkpoint (default: mini)"
    )
    parser.add_argument(
        "--prior", help="Depth Anything V2, as a .pth file, a folder or a Hub id (default: the model's)"
    )
    parser.add_argument("--base", help="the Stable Diffusion 2 under one of the authors' training checkpoints")


def add_stereo_switch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stereo", action="store_true", help="--model is a stereo model (default: the bundled one)")


def checkpoint_parts(options: argparse.Namespace) -> dict[str, Any]:
    """The loader's arguments beside the model, for a command with `--stereo`."""
    if options.stereo and (options.prior or options.base):
        raise InputError("a stereo model takes no --prior or --base")
    return {} if options.stereo else {"prior": options.prior, "base": options.base}


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_options(parser)
    parser.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: the best available)")
    precision = parser.add_mutually_exclusive_group()
    precision.add_argument(
        "--dtype",
        choices=DTYPES,
        help="of the weights (default: float16 on CUDA, else float32)",
    )
    precision.add_argument(
        "--half_precision", "--fp16", dest="dtype", action="store_const", const="float16", help="--dtype float16"
    )
    parser.add_argument("--int8", action="store_true", help="a faster, less exact prior on the CPU")
    parser.add_argument("--tiny_decoder", help="a faster, less exact decoder for full-size models: madebyollin/taesd")


def add_resolution_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--processing_resolution",
        type=at_least(0),
        metavar="PIXELS",
        help="the longer side at which the model runs; 0 keeps each picture's size (default: the model's)",
    )


@collector_paused()
def load_model(options: argparse.Namespace) -> "ApDepthPipeline":
    from apdepth.hub.progress import hide_loading_bars
    from apdepth.mono.loading import load

    hide_loading_bars()
    return load(
        options.model,
        options.prior,
        options.device,
        options.dtype,
        base=options.base,
        int8=options.int8,
        tiny_decoder=options.tiny_decoder,
    )
