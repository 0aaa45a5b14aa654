"""Scoring depth and disparity. The names here need neither torch nor `evaluate`."""

from apdepth.evaluation.averages import mean_scores
from apdepth.evaluation.depth_scores import DEPTH_METRICS, align_depth, score_depth
from apdepth.evaluation.protocols import PROTOCOLS, DepthProtocol, protocol_for
from apdepth.evaluation.stereo_scores import STEREO_METRICS, score_stereo

__all__ = [
    "DEPTH_METRICS",
    "PROTOCOLS",
    "STEREO_METRICS",
    "DepthProtocol",
    "align_depth",
    "mean_scores",
    "protocol_for",
    "score_depth",
    "score_stereo",
]
