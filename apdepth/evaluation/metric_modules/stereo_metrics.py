"""`stereo_metrics`, as an `evaluate` module."""

from typing import Any

import numpy as np

from apdepth.evaluation.metric_modules.per_image import PerImageMetric, Scorer
from apdepth.evaluation.protocols import stereo_protocol
from apdepth.evaluation.stereo_scores import STEREO_METRICS, kitti_camera, score_stereo
from apdepth.geometry.cameras import StereoCamera
from apdepth.io.arrays import as_map


def _resize_bilinear(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """As OpenCV's, which the published metric cannot count on."""
    for length in shape:  # The rows, then the columns.
        position = ((np.arange(length) + 0.5) * len(values) / length - 0.5).clip(0, len(values) - 1)
        before, after = values[np.floor(position).astype(int)], values[np.ceil(position).astype(int)]
        values = (before + (after - before) * (position % 1).astype(np.float32)[:, None]).T
    return values


class StereoMetrics(PerImageMetric):
    """Errors of stereo disparity, and of the depth that it implies, averaged over images.

    Inputs, one for each image:
        predictions, references: HxW disparity in pixels. References of 0, NaN and infinity are missing.
        masks: Optional HxW, false where a pixel must not count.
        visible_masks: Optional HxW, non-zero where both cameras see the pixel, such as KITTI's disp_noc.
        cameras: Optional mappings with fx, baseline_m and doffs. Images of KITTI's widths need none.
    Options:
        protocol: unos (default) clips true depth to 80 m as well as predicted depth; bdf does not.
        normalized: Predictions are fractions of the width, at any size, as the published networks give them.
    Returns:
        epe, d1_all, err_rate; noc_rate and occ_rate (None without visible_masks); abs_rel, sq_rel, rms, log_rms, a1,
        a2, a3 (None without a camera); num_images, and num_skipped (images without a valid pixel).
    """

    metric_names = STEREO_METRICS
    per_image_inputs = ("masks", "visible_masks", "cameras")
    citation_text = "Menze and Geiger, CVPR 2015; Wang et al., CVPR 2019 (UnOS); Lai et al., CVPR 2019"

    @staticmethod
    def _scorer(protocol: str = "unos", normalized: bool = False) -> Scorer:
        rules = stereo_protocol(protocol)

        def score(
            prediction: Any, reference: Any, masks: Any = None, visible_masks: Any = None, cameras: Any = None
        ) -> dict[str, float] | None:
            prediction, reference = as_map(prediction), as_map(reference)
            if normalized:
                prediction = _resize_bilinear(prediction, reference.shape) * reference.shape[1]
            camera = kitti_camera(reference.shape[1]) if cameras is None else StereoCamera.from_fields(cameras)
            return score_stereo(prediction, reference, masks, visible_masks, camera, rules)

        return score
