"""Scoring depth and disparity. The names here need neither torch nor `evaluate`."""

from apdepth.evaluation.depth_scores import DEPTH_METRICS, align_depth, score_depth
from apdepth.evaluation.protocols import PROTOCOLS, DepthProtocol, protocol_for

__all__ = ["DEPTH_METRICS", "PROTOCOLS", "DepthProtocol", "align_depth", "protocol_for", "score_depth"]
