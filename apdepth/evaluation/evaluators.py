"""How one row is scored, for depth and for stereo."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from apdepth.data.sources import SOURCES
from apdepth.data.task import Sample
from apdepth.errors import InputError
from apdepth.evaluation.cache import Result
from apdepth.evaluation.depth_scores import DEPTH_METRICS, align_depth
from apdepth.evaluation.pictures import ErrorMaps
from apdepth.evaluation.predictors import Predictor
from apdepth.evaluation.protocols import DepthProtocol, protocol_for, stereo_protocol
from apdepth.evaluation.stereo_scores import STEREO_METRICS, kitti_camera, score_stereo
from apdepth.geometry.cameras import StereoCamera
from apdepth.io.arrays import as_map

Scored = tuple[Result, Callable[[], ErrorMaps] | None]
"""An image's result, and the maps for its picture, which are computed only if it is drawn."""
_KITTI_SOURCES = ("kitti2012", "kitti2015", "kitti_raw")
_DEEPEST_RATIO, _INVERSE_CORRELATION = 1000, -0.5


def _result(row: Sample, scores: dict[str, float] | None, details: dict[str, float]) -> Result:
    return {"source": row["source"], "id": row["id"], "scores": scores, "details": details}


@dataclass(frozen=True)
class DepthEvaluator:
    """`changes` replace fields of the named protocol, for every source."""

    predictor: Predictor
    protocol_name: str = "marigold"
    changes: Mapping[str, Any] = field(default_factory=dict)
    metrics: ClassVar = DEPTH_METRICS
    ranking: ClassVar = "abs_rel"

    def __post_init__(self) -> None:
        if self.predictor.output == "unknown" and "alignment" not in self.changes:
            name = self.predictor.identity["name"]
            raise InputError(f"it is not known whether {name} predicts depth or disparity. Choose an alignment.")

    def _protocol(self, source: str) -> DepthProtocol:
        limit = SOURCES[source].constants.get("max_depth", math.inf) if source in SOURCES else math.inf
        if self.changes.get("max_depth", 0) > limit:
            raise InputError(f"{source} has valid depth up to {limit:g} m, so max_depth cannot be above that")
        fit: dict[str, Any] = {"alignment": "least_square_disparity"} if self.predictor.output == "disparity" else {}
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

    def _predict(self, row: Sample, protocol: DepthProtocol) -> Any:
        predictor, needs_depth = self.predictor, protocol.alignment == "median"
        predict = (needs_depth and predictor.predict_up_to_scale) or predictor.predict
        prediction = predict(row, protocol.processing_resolution)
        if needs_depth and predictor.output == "disparity":
            disparity = as_map(prediction)
            return 1 / disparity.clip(min=max(disparity.max() / _DEEPEST_RATIO, 1e-12))
        return prediction

    def score(self, row: Sample) -> Scored:
        protocol, truth, valid = self._protocol(row["source"]), row["depth"], row["valid"]
        details: dict[str, float] = {"pixels": int(protocol.scored_pixels(truth, valid).sum())}
        is_beyond = valid & (truth >= protocol.max_depth) & (protocol.pixels != "all")
        details["pixels_beyond_range"] = int(is_beyond.sum())
        if not details["pixels"]:
            return _result(row, None, details), None
        aligned = align_depth(self._predict(row, protocol), truth, valid, protocol)
        assert aligned is not None
        details |= {"scale": aligned.scale, "shift": aligned.shift}
        if aligned.scale < 0:
            with np.errstate(invalid="ignore"):
                agreement = np.corrcoef(aligned.depth[aligned.scored], truth[aligned.scored])[0, 1]
            details["correlation"] = -abs(float(np.nan_to_num(agreement)))

        def maps() -> ErrorMaps:
            error = np.abs(aligned.depth - truth) / np.where(aligned.scored, truth, 1)
            label = "relative error, 0 (black) to 50%"
            return ErrorMaps(row["image"], truth, aligned.depth, aligned.scored, error, 0.5, label, "m", "Spectral")

        return _result(row, aligned.scores(), details), maps

    def notes(self, source: str, details: Sequence[Mapping[str, float]]) -> list[str]:
        notes = []
        beyond, scored = (sum(image[name] for image in details) for name in ("pixels_beyond_range", "pixels"))
        if beyond > 0.001 * scored:
            notes.append(
                f"{beyond / (beyond + scored):.1%} of the ground truth lies beyond "
                f"{self._protocol(source).max_depth:g} m and is not scored. Check its unit, or raise max_depth."
            )
        if np.median([image.get("correlation", 0) for image in details if image["pixels"]] or 0) < _INVERSE_CORRELATION:
            message = (
                f"{self.predictor.identity['name']}: the values rise where the fit expects them to fall. Disparity "
                "needs the alignment least_square_disparity, and depth needs least_square."
            )
            if self.predictor.output is None and "alignment" not in self.changes:
                raise InputError(message)
            notes.append(message)
        return notes


@dataclass(frozen=True)
class StereoEvaluator:
    predictor: Predictor
    protocol_name: str = "unos"
    changes: Mapping[str, Any] = field(default_factory=dict)
    metrics: ClassVar = STEREO_METRICS
    ranking: ClassVar = "d1_all"

    def rules(self, source: str) -> dict[str, Any]:
        protocol = stereo_protocol(self.protocol_name)
        rig = "KITTI's nominal rig" if source in _KITTI_SOURCES else "each pair's calibration"
        return asdict(protocol) | {"summary": f"{protocol}, from {rig}"}

    def score(self, row: Sample) -> Scored:
        truth, valid = row["disparity"], row["valid"]
        details: dict[str, float] = {"pixels": int(valid.sum())}
        if not details["pixels"]:
            return _result(row, None, details), None
        prediction = as_map(self.predictor.predict(row, None), like=truth)
        camera = kitti_camera(truth.shape[1]) if row["source"] in _KITTI_SOURCES else None
        camera = camera or StereoCamera.from_fields(row)
        scores = score_stereo(prediction, truth, valid, row["visible"], camera, stereo_protocol(self.protocol_name))

        def maps() -> ErrorMaps:
            error, label = np.abs(prediction - truth), "error, 0 (black) to 6 px"
            return ErrorMaps(row["left"], truth, prediction, valid, error, 6, label, "px", "Spectral_r")

        return _result(row, scores, details), maps

    def notes(self, source: str, details: Sequence[Mapping[str, float]]) -> list[str]:
        return []


Evaluator = DepthEvaluator | StereoEvaluator
