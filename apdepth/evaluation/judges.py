"""What the runner does with one row, for depth and for stereo."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from apdepth.data.sources import SOURCES
from apdepth.data.task import Sample
from apdepth.errors import InputError
from apdepth.evaluation.depth_scores import DEPTH_METRICS, align_depth
from apdepth.evaluation.pictures import Comparison
from apdepth.evaluation.predictors import Predictor
from apdepth.evaluation.protocols import DepthProtocol, protocol_for, stereo_protocol
from apdepth.evaluation.stereo_scores import STEREO_METRICS, kitti_camera, score_stereo
from apdepth.geometry.cameras import StereoCamera
from apdepth.io.arrays import as_map


@dataclass(frozen=True)
class Verdict:
    """An image's scores, what else the report says of it, and its picture, which is drawn only if it is needed."""

    scores: dict[str, float] | None
    details: dict[str, float]
    comparison: Callable[[], Comparison] | None = None


@dataclass(frozen=True)
class DepthJudge:
    """`changes` replace fields of the named protocol, for every source."""

    predictor: Predictor
    protocol_name: str = "marigold"
    changes: Mapping[str, Any] = field(default_factory=dict)
    metrics: ClassVar = DEPTH_METRICS
    ranking: ClassVar = "abs_rel"

    def _protocol(self, source: str) -> DepthProtocol:
        limit = SOURCES[source].constants.get("max_depth", math.inf) if source in SOURCES else math.inf
        if self.changes.get("max_depth", 0) > limit:
            raise InputError(f"{source} has valid depth up to {limit:g} m, so max_depth cannot be above that")
        fit: dict[str, Any] = {"alignment": self.predictor.alignment or "least_square"}
        return replace(protocol_for(source, self.protocol_name), **fit | dict(self.changes))

    def rules(self, source: str) -> dict[str, Any]:
        protocol = self._protocol(source)
        rules = asdict(protocol) | {"summary": str(protocol)}
        if not self.predictor.uses_resolution:
            del rules["processing_resolution"]
        else:
            size = protocol.processing_resolution
            named = {None: "the model's default resolution", 0: "the image's own size"}
            rules["summary"] += f"; run at {named.get(size, f'{size} px')}"
        return rules

    def judge(self, row: Sample) -> Verdict:
        protocol, truth, valid = self._protocol(row["source"]), row["depth"], row["valid"]
        details: dict[str, float] = {"pixels": int(protocol.scored_pixels(truth, valid).sum())}
        is_beyond = valid & (truth >= protocol.max_depth) & (protocol.pixels != "all")
        details["pixels_beyond_range"] = int(is_beyond.sum())
        if not details["pixels"]:
            return Verdict(None, details)
        aligned = align_depth(self.predictor.predict(row, protocol.processing_resolution), truth, valid, protocol)
        assert aligned is not None

        def comparison() -> Comparison:
            error = np.abs(aligned.depth - truth) / np.where(aligned.scored, truth, 1)
            label = "relative error, 0 (black) to 50%"
            return Comparison(row["image"], truth, aligned.depth, aligned.scored, error, 0.5, label, "m", "Spectral")

        return Verdict(aligned.scores(), details | {"scale": aligned.scale, "shift": aligned.shift}, comparison)

    def notes(self, source: str, details: Sequence[Mapping[str, float]]) -> list[str]:
        notes = []
        beyond, scored = (sum(image[name] for image in details) for name in ("pixels_beyond_range", "pixels"))
        if beyond > 0.001 * scored:
            notes.append(
                f"{beyond / (beyond + scored):.1%} of the ground truth lies beyond "
                f"{self._protocol(source).max_depth:g} m and is not scored. Check its unit, or raise --max_depth."
            )
        scales = [image["scale"] for image in details if "scale" in image]
        if scales and np.median(scales) < 0:
            notes.append(
                "Most fitted scales are negative, so the predictions run against the fit. Disparity needs "
                "--alignment least_square_disparity, and depth needs least_square."
            )
        return notes


@dataclass(frozen=True)
class StereoJudge:
    predictor: Predictor
    protocol_name: str = "unos"
    metrics: ClassVar = STEREO_METRICS
    ranking: ClassVar = "d1_all"

    def rules(self, source: str) -> dict[str, Any]:
        protocol = stereo_protocol(self.protocol_name)
        rig = "KITTI's nominal rig" if source.startswith("kitti") else "each pair's calibration"
        return asdict(protocol) | {"summary": f"{protocol}, from {rig}"}

    def judge(self, row: Sample) -> Verdict:
        truth, valid = row["disparity"], row["valid"]
        details: dict[str, float] = {"pixels": int(valid.sum())}
        if not details["pixels"]:
            return Verdict(None, details)
        prediction = as_map(self.predictor.predict(row, None), like=truth)
        camera = kitti_camera(truth.shape[1]) if row["source"].startswith("kitti") else StereoCamera.from_fields(row)
        scores = score_stereo(prediction, truth, valid, row["visible"], camera, stereo_protocol(self.protocol_name))

        def comparison() -> Comparison:
            error, label = np.abs(prediction - truth), "error, 0 (black) to 6 px"
            return Comparison(row["left"], truth, prediction, valid, error, 6, label, "px", "Spectral_r")

        return Verdict(scores, details, comparison)

    def notes(self, source: str, details: Sequence[Mapping[str, float]]) -> list[str]:
        return []


Judge = DepthJudge | StereoJudge
