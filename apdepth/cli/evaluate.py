"""`apdepth evaluate`: score a model, a peer or saved predictions against ground truth."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apdepth.cli.data_options import add_data_options, data_task, load_data
from apdepth.cli.model_options import add_model_options, load_model
from apdepth.cli.numbers import at_least
from apdepth.cli.stereo import load_stereo_model
from apdepth.errors import InputError
from apdepth.extras import require_extra

if TYPE_CHECKING:
    from datasets import Dataset

    from apdepth.evaluation.judges import Judge
    from apdepth.evaluation.predictors import Predictor

_NETWORK = ("model", "device", "dtype")
_PIPELINE = (*_NETWORK, "prior", "base", "int8", "processing_resolution")
# The flags that each kind of predictor takes. Any other is refused, since it would be ignored.
_PREDICTOR_FLAGS = {
    "an ApDepth model": (*_PIPELINE, "tiny_decoder", "crop_and_stretch"),
    "a stereo model": (*_NETWORK, "trust_remote_code", "max_disparity"),
    "--prior_only": (*_PIPELINE, "prior_only"),
    "--peer transformers": (*_NETWORK, "peer"),
    "--peer marigold": (*_NETWORK, "peer", "processing_resolution", "denoise_steps", "ensemble_size"),
    "--peer sgbm": ("peer", "max_disparity"),
    "--predictions": ("predictions",),
}
_PROTOCOL_CHANGES = ("alignment", "max_depth", "processing_resolution")
_DATA_CHOICES = ("source", "split", "split_list", "only_sources", "scale")


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        "evaluate",
        help="score a model against ground truth",
        conflict_handler="resolve",
        description="Write results.md, results.json, per_image.csv and pictures of the worst images. Name what to "
        "score with --model (mini is the bundled one), --peer or --predictions. An interrupted run resumes.",
    )
    add_data_options(parser)
    parser.add_argument("--suite", action="store_true", help="DATA holds Marigold's five evaluation archives")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--overwrite", action="store_true", help="replace the report of another model or protocol")
    parser.add_argument("--worst", type=at_least(0), default=4, metavar="N", help="pictures a source (default: 4)")

    add_model_options(parser)
    parser.add_argument("--model", help="a name from `apdepth models`, a folder, a Hub id or a checkpoint; no default")
    parser.add_argument("--trust_remote_code", action="store_true", help="run the code of a new type of stereo model")
    parser.add_argument("--prior_only", action="store_true", help="score the model's prior alone")
    parser.add_argument(
        "--peer", choices=["transformers", "marigold", "sgbm"], help="what --model is, or OpenCV's stereo matcher"
    )
    parser.add_argument("--predictions", type=Path, metavar="DIR", help="score saved .npy maps")
    parser.add_argument(
        "--crop_and_stretch",
        action="store_true",
        help="treat sizes that are no multiple of 8 as the published code does",
    )
    parser.add_argument("--denoise_steps", type=at_least(1), help="for Marigold (default: the checkpoint's)")
    parser.add_argument("--ensemble_size", type=at_least(1), help="for Marigold (default: 1)")
    parser.add_argument("--max_disparity", type=at_least(1), help="for stereo: the largest disparity to look for")

    parser.add_argument("--protocol", help="marigold (default), apdepth or garg; for stereo, unos (default) or bdf")
    parser.add_argument(
        "--alignment",
        help="least_square, least_square_disparity, least_square_sqrt_disp or none "
        "(default: least_square, or least_square_disparity for a model known to predict disparity)",
    )
    parser.add_argument("--max_depth", type=float, metavar="METERS", help="(default: the protocol's; 80 on your data)")
    parser.add_argument(
        "--processing_resolution",
        type=at_least(0),
        metavar="PIXELS",
        help="the longer side at which the model runs; 0 keeps each image's size (default: the protocol's)",
    )
    return parser


def _given(options: argparse.Namespace, flags: Any) -> dict[str, Any]:
    return {flag: value for flag in flags if (value := getattr(options, flag)) is not None and value is not False}


def _refuse(flags: Any, context: str) -> None:
    if flags:
        raise InputError(f"{', '.join(f'--{flag}' for flag in flags)} cannot be used with {context}")


def _check_flags(options: argparse.Namespace, is_stereo: bool) -> None:
    if options.predictions or options.peer:
        kind = "--predictions" if options.predictions else f"--peer {options.peer}"
    elif is_stereo:
        kind = "a stereo model"
    else:
        kind = "--prior_only" if options.prior_only else "an ApDepth model"
    others = sorted({flag for flags in _PREDICTOR_FLAGS.values() for flag in flags} - set(_PREDICTOR_FLAGS[kind]))
    _refuse(_given(options, others), kind)
    if "model" in _PREDICTOR_FLAGS[kind] and options.model is None:
        raise InputError("name what to score: --model mini (or a folder or Hub id), or --predictions DIR")
    if is_stereo:
        if options.peer not in (None, "sgbm"):
            raise InputError(f"{kind} cannot be used with stereo data")
        _refuse(_given(options, (*_PROTOCOL_CHANGES, "suite")), "stereo data")
    if options.suite:
        _refuse(_given(options, _DATA_CHOICES), "--suite")


def _load_predictor(options: argparse.Namespace, datasets: "list[Dataset]", is_stereo: bool) -> "Predictor":
    from apdepth.evaluation.predictors.saved import saved_predictor
    from apdepth.evaluation.predictors.sgbm import sgbm_predictor

    if options.predictions:
        return saved_predictor(options.predictions, datasets)
    if options.peer == "sgbm":
        return sgbm_predictor(options.max_disparity)

    from apdepth.evaluation.predictors import networks
    from apdepth.hub.devices import resolve_device, resolve_dtype

    if is_stereo:
        return networks.stereo_predictor(load_stereo_model(options), options.model, options.max_disparity)
    if options.peer is None:
        name = options.model + (f" with {options.prior}" if options.prior else "")
        if options.prior_only:
            predictor = networks.prior_predictor(load_model(options), name)
        else:
            predictor = networks.pipeline_predictor(load_model(options), name, pad=not options.crop_and_stretch)
        # These change the arithmetic and leave the weights as they are.
        arithmetic = {f"--{flag}": value for flag, value in _given(options, ("dtype", "int8", "tiny_decoder")).items()}
        return replace(predictor, identity=predictor.identity | arithmetic)
    peer = options.model, resolve_device(options.device), resolve_dtype(options.dtype)
    if options.peer == "marigold":
        return networks.marigold_predictor(*peer, options.denoise_steps, options.ensemble_size or 1)
    predictor = networks.transformers_predictor(*peer)
    if not (predictor.alignment or options.alignment):
        raise InputError(f"it is not known whether {options.model} predicts depth or disparity. Pass --alignment.")
    return predictor


def _evaluate(options: argparse.Namespace, datasets: "list[Dataset]", judge: "Judge", rank: int, count: int) -> None:
    import torch

    from apdepth.evaluation.journal import Journal
    from apdepth.evaluation.report import Report
    from apdepth.evaluation.runner import score_share

    location = str(Path(options.data).resolve()) if Path(options.data).exists() else options.data
    data = {"location": location} | _given(options, (*_DATA_CHOICES, "suite"))
    report = Report(options.output_dir, judge, data, _given(options, _PROTOCOL_CHANGES))
    if not options.overwrite:
        report.require_no_other()
    journal = Journal(options.output_dir / ".progress")
    shares = [score_share(datasets, judge, journal, options.worst, rank, count)] * count
    if count > 1:
        torch.distributed.all_gather_object(shares, shares[0])
    if rank == 0:
        results = [shares[index % count][index // count] for index in range(sum(map(len, shares)))]
        print(report.write(results, journal, options.worst))
        print(f"Written to {options.output_dir}", file=sys.stderr)


def run(options: argparse.Namespace) -> int:
    require_extra("eval")

    from apdepth.cli.processes import launched_processes
    from apdepth.evaluation.judges import DepthJudge, StereoJudge
    from apdepth.evaluation.protocols import protocol_for, stereo_protocol
    from apdepth.evaluation.suite import benchmark_split, open_suite

    options.stereo |= options.peer == "sgbm"
    is_stereo = data_task(options).name == "stereo"
    _check_flags(options, is_stereo)
    protocol, changes = options.protocol or ("unos" if is_stereo else "marigold"), _given(options, _PROTOCOL_CHANGES)
    if is_stereo:  # A misspelled name is refused here, before the data and the model load.
        stereo_protocol(protocol)
    else:
        replace(protocol_for("", protocol), **changes)
    if options.source and not (options.split or options.split_list):
        options.split = benchmark_split(options.source)
    datasets = open_suite(Path(options.data), not options.allow_partial) if options.suite else [load_data(options)]

    with launched_processes() as (rank, count):
        predictor = _load_predictor(options, datasets, is_stereo)
        judge = StereoJudge(predictor, protocol) if is_stereo else DepthJudge(predictor, protocol, changes)
        _evaluate(options, datasets, judge, rank, count)
    return 0
