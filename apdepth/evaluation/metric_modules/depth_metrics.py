"""`depth_metrics`, as an `evaluate` module."""

from dataclasses import replace
from typing import Any

from apdepth.errors import InputError
from apdepth.evaluation.depth_scores import DEFAULT_PROTOCOL, DEPTH_METRICS, score_depth
from apdepth.evaluation.metric_modules.per_image import PerImageMetric, Scorer
from apdepth.evaluation.protocols import PROTOCOLS, protocol_for


class DepthMetrics(PerImageMetric):
    """Errors of monocular depth after a least-squares fit of scale and shift, averaged over images.

    Inputs, one for each image:
        predictions: HxW relative or metric depth.
        references: HxW true depth in meters. 0, NaN and infinity are missing.
        masks: Optional HxW, false where a pixel must not count.
    Options:
        alignment: least_square (default), least_square_disparity, least_square_sqrt_disp, median or none.
        source, protocol: Take a benchmark's range and crop, such as source="kitti", protocol="garg".
        min_depth, max_depth: References outside this range do not count, and predictions are clipped to it.
        crop, alignment_limit, pixels: As in `DepthProtocol`.
    Returns:
        abs_rel, sq_rel, rmse, rmse_log, log10, delta1, delta2, delta3, i_rmse, silog, boundary_f1, num_images, and
        num_skipped (images without a valid pixel).
    """

    metric_names = DEPTH_METRICS
    per_image_inputs = ("masks",)
    citation_text = "Eigen et al., NeurIPS 2014; Ke et al., CVPR 2024 (protocol); Bochkovskii et al., 2024 (boundaries)"

    @staticmethod
    def _scorer(source: str | None = None, protocol: str = "marigold", **changes: Any) -> Scorer:
        known = PROTOCOLS["marigold"]
        if (source is not None or protocol != "marigold") and source not in known:
            raise InputError(f"a protocol applies to a source, one of {', '.join(known)}, not {source!r}")
        rules = replace(protocol_for(source, protocol) if source else DEFAULT_PROTOCOL, **changes)
        return lambda prediction, reference, masks=None: score_depth(prediction, reference, masks, rules)
