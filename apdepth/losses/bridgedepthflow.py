"""BridgeDepthFlow's losses (Lai et al., CVPR 2019), summed over the scales of their pyramids.

`frames` holds Bx3xHxW images in 0..1 by name. `flows[a, b]` lies on frame a and points into frame b, in pixels of its
own scale. `scored` is Bx1xHxW, and 0 where a prediction must not count.
"""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from apdepth.losses.photometric import (
    FLOW_UNIT,
    Terms,
    masked_mean,
    photometric_loss,
    shrink_to,
    smoothness_loss,
    weigh,
)
from apdepth.stereo.modeling_stereo import Pyramid
from apdepth.stereo.stereo_ops import horizontal_flow, warp, width_and_height

Pair = tuple[str, str]
STEREO_PAIRS = (("left", "right"), ("right", "left"))
TEMPORAL_PAIRS = (("left", "left_next"), ("right", "right_next"))
_FORWARD = (("left_next", "right_next"), *TEMPORAL_PAIRS, ("left", "right"))
_BACKWARD = tuple((second, first) for first, second in _FORWARD)
CYCLE_PAIRS = (*_FORWARD, *_BACKWARD)
_TWO_WARP_CHAINS = {
    0: (),
    1: (("left", "left_next", "right_next"), ("left_next", "left", "right")),
    2: (("right", "left", "left_next"), ("left", "right", "right_next")),
    3: (("right", "left", "left_next"), ("right", "right_next", "left_next")),
}
_MARGIN, _LEAST_WEIGHT = 0.1, 0.001


def _is_stereo(first: str, second: str) -> bool:
    return first.endswith("_next") == second.endswith("_next")


@torch.no_grad()
def consistent_interior(flow: Tensor, reverse: Tensor) -> Tensor:
    """1 away from the border, where going there and back returns to the start."""
    gap, own, other = (each.square().sum(1, keepdim=True) for each in (flow + warp(reverse, flow), flow, reverse))
    margin = math.ceil(_MARGIN * flow.shape[2])
    consistent = (gap <= 0.01 * (own + other) + 0.5).float()
    return F.pad(consistent[..., margin:-margin, margin:-margin], (margin,) * 4)


def _cycle_scale(images: dict[str, Tensor], flows: dict[Pair, Tensor], scored: Tensor, two_warp: int) -> list[Terms]:
    masks = {
        (a, b): scored * (1 if _is_stereo(a, b) else _LEAST_WEIGHT + consistent_interior(flows[a, b], flows[b, a]))
        for a, b in CYCLE_PAIRS
    }
    terms = []
    for pairs in (_FORWARD, _BACKWARD):
        flow, mask = (torch.cat([maps[pair] for pair in pairs]) for maps in (flows, masks))
        own, other = (torch.cat([images[pair[side]] for pair in pairs]) for side in (0, 1))
        gaps = torch.cat([flows[a, b] + warp(flows[b, a], flows[a, b]) for a, b in pairs if _is_stereo(a, b)])
        terms.append(
            {
                "photometric": photometric_loss(warp(other, flow), own, mask),
                "smoothness": smoothness_loss(flow / FLOW_UNIT, own, scored.repeat(4, 1, 1, 1), ahead=True),
                "left_right": masked_mean(gaps.abs() / width_and_height(flow), scored.repeat(2, 1, 1, 1)),
            }
        )
    for a, b, c in _TWO_WARP_CHAINS[two_warp]:
        # The mask of the chain's temporal step, on the grid of frame a.
        mask = scored * warp(masks[b, c], flows[a, b]) if _is_stereo(a, b) else masks[a, b]
        terms.append({"two_warp": photometric_loss(warp(warp(images[c], flows[b, c]), flows[a, b]), images[a], mask)})
    return terms


def cycle_loss(frames: Mapping[str, Tensor], flows: Mapping[Pair, Pyramid], scored: Tensor, two_warp: int = 0) -> Terms:
    """The paper's loss on the eight `CYCLE_PAIRS`. `two_warp` chooses its chains of two warps, 1 to 3, or none."""
    terms = []
    for scale, like in enumerate(flows["left", "right"]):
        size = like.shape[2:]
        images = {name: F.interpolate(f, size, mode="bilinear", align_corners=True) for name, f in frames.items()}
        scaled = {pair: flows[pair][scale] for pair in CYCLE_PAIRS}
        terms += _cycle_scale(images, scaled, shrink_to(scored, like), two_warp)
    weights = {"photometric": 1, "smoothness": 10, "left_right": 0.5}
    return weigh(terms, weights | ({"two_warp": 0.1} if two_warp else {}))


def four_pass_loss(
    frames: Mapping[str, Tensor], flows: Mapping[Pair, Pyramid], scored: Tensor, temporal_weight: float = 0.1
) -> Terms:
    """A cheaper loss without occlusion masks, on `STEREO_PAIRS` and, unless their weight is 0, `TEMPORAL_PAIRS`."""
    terms = []
    for scale, like in enumerate(flows["left", "right"]):
        images, counted = {name: shrink_to(frame, like) for name, frame in frames.items()}, shrink_to(scored, like)
        for a, b in STEREO_PAIRS:
            flow = flows[a, b][scale]
            warped = warp(torch.cat([images[b], flows[b, a][scale][:, :1]], 1), horizontal_flow(flow[:, :1]))
            terms.append(
                {
                    "photometric": photometric_loss(warped[:, :3], images[a], counted),
                    "smoothness": smoothness_loss(flow / FLOW_UNIT, images[a], counted, ahead=False) / 2,
                    "left_right": masked_mean((warped[:, 3:] + flow[:, :1]).abs() / flow.shape[-1], counted),
                }
            )
        for a, b in TEMPORAL_PAIRS if temporal_weight else ():
            flow = flows[a, b][scale]
            terms.append({"temporal_smoothness": smoothness_loss(flow / FLOW_UNIT, images[a], counted, False) / 2})
            if scale == 0:
                terms.append({"temporal_photometric": photometric_loss(warp(images[b], flow), images[a], counted)})
    temporal = {"temporal_photometric": temporal_weight, "temporal_smoothness": 10} if temporal_weight else {}
    return weigh(terms, {"photometric": 1, "smoothness": 10, "left_right": 0.5} | temporal)
