"""The errors of one disparity map, as UnOS and BridgeDepthFlow report them on KITTI."""

from typing import Any

import numpy as np

from apdepth.evaluation.depth_scores import depth_errors
from apdepth.evaluation.protocols import STEREO_PROTOCOLS, StereoProtocol
from apdepth.geometry.cameras import StereoCamera
from apdepth.io.arrays import as_map, as_mask, require_finite

_DEPTH_NAMES = {"abs_rel": "abs_rel", "sq_rel": "sq_rel", "rms": "rmse", "log_rms": "rmse_log"}
_DEPTH_NAMES |= {"a1": "delta1", "a2": "delta2", "a3": "delta3"}
STEREO_METRICS = ("epe", "d1_all", "err_rate", "noc_rate", "occ_rate", *_DEPTH_NAMES)
_BAD_PIXELS, _BAD_SHARE = 3, 0.05
_KITTI_FOCAL_LENGTHS = {1242: 721.5377, 1241: 718.856, 1238: 718.3351, 1224: 707.0493}


def kitti_camera(width: int) -> StereoCamera | None:
    """The nominal rig behind published KITTI depth errors: each recording day has its own image width."""
    return StereoCamera(_KITTI_FOCAL_LENGTHS[width], 0.54) if width in _KITTI_FOCAL_LENGTHS else None


def _share(flags: np.ndarray) -> float:
    return int(np.count_nonzero(flags)) / max(flags.size, 1)


def score_stereo(
    prediction: Any,
    reference: Any,
    mask: Any = None,
    visible: Any = None,
    camera: StereoCamera | None = None,
    protocol: StereoProtocol = STEREO_PROTOCOLS["unos"],
) -> dict[str, float] | None:
    """`STEREO_METRICS` for one image, or `None` if it has no valid pixel.

    Args:
        prediction, reference: HxW disparity in pixels. References that are 0, negative, NaN or infinite are missing.
        mask: False where a pixel must not count.
        visible: True where both cameras see the pixel. Without it, `noc_rate` and `occ_rate` are left out.
        camera: Without it, the errors in depth are left out.
    """
    reference = as_map(reference)
    prediction = as_map(prediction, like=reference)
    scored = (reference > 0) & (reference < np.inf)
    if (mask := as_mask(mask, like=reference)) is not None:
        scored &= mask
    if not scored.any():
        return None
    predicted, true = prediction[scored], reference[scored]
    require_finite(predicted)

    error = np.abs(predicted - true)
    bad = (error >= _BAD_PIXELS) & (error / true >= _BAD_SHARE)
    scores = {"epe": float(error.mean()), "d1_all": 100 * _share(bad), "err_rate": _share(bad)}
    if (visible := as_mask(visible, like=reference)) is not None:
        scores |= {"noc_rate": _share(bad[visible[scored]]), "occ_rate": _share(bad[~visible[scored]])}
    if camera is not None:
        limits = protocol.min_depth, protocol.max_depth
        true_depth = camera.depth(true).clip(*limits) if protocol.clips_reference else camera.depth(true)
        errors = depth_errors(camera.depth(predicted).clip(*limits), true_depth)
        scores |= {name: errors[depth_name] for name, depth_name in _DEPTH_NAMES.items()}
    return scores
