"""Runs the networks that a loss asks for on augmented frames, and undoes the augmentation on their outputs."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from apdepth.losses.bridgedepthflow import Pair
from apdepth.stereo.modeling_stereo import Pyramid, StereoModel
from apdepth.training.stereo.augundo import Frames, Geometry


@dataclass(frozen=True)
class Needs:
    """What a loss reads. `fixed_flows` and the next frame's disparity carry no gradient."""

    views: int = 0
    next_disparity: bool = False
    flows: tuple[Pair, ...] = ()
    fixed_flows: tuple[Pair, ...] = ()
    pose: bool = False
    labels: bool = False

    @property
    def frames(self) -> tuple[str, ...]:
        temporal = any("left_next" in pair for pair in (*self.flows, *self.fixed_flows))
        return ("left", "right", "left_next", "right_next") if temporal else ("left", "right")


class Predictions(NamedTuple):
    """`disparity` is by frame and `flows` by pair of frames."""

    disparity: dict[str, Pyramid]
    flows: dict[Pair, Pyramid]
    pose: Tensor | None
    logits: Tensor | None

    def undone(self, geometry: Geometry) -> "Predictions":
        disparity = dict(self.disparity)
        for left, right in (("left", "right"), ("left_next", "right_next")):
            if right in disparity:
                disparity[left], disparity[right] = geometry.undo_disparity(disparity[left], disparity[right])
        flows = {pair: geometry.undo_flow(flow) for pair, flow in self.flows.items()}
        return Predictions(disparity, flows, None if self.pose is None else geometry.undo_pose(self.pose), self.logits)


class Predictor(nn.Module):
    """All of a step's passes are in one `forward`, so that several processes share all of their gradients."""

    def __init__(self, model: StereoModel, needs: Needs) -> None:
        super().__init__()
        self.model, self.needs = model, needs

    def _flows(self, frames: Frames, pairs: tuple[Pair, ...]) -> dict[Pair, Pyramid]:
        if not pairs:
            return {}
        pyramid = self.model.flow(*(torch.cat([frames[pair[side]] for pair in pairs]) for side in (0, 1)))
        return dict(zip(pairs, zip(*(scale.chunk(len(pairs)) for scale in pyramid), strict=True), strict=True))

    def forward(self, frames: Frames, geometry: Geometry | None) -> Predictions:
        needs, disparity, logits = self.needs, {}, None
        if needs.views:
            output = self.model(frames["left"], frames["right"], both_views=needs.views == 2)
            disparity = {view: output[view] for view in ("left", "right")[: needs.views]}
            logits = output.logits if needs.labels else None
        by_origin = geometry.exchange(frames) if geometry and (needs.flows or needs.fixed_flows) else frames
        flows = self._flows(by_origin, needs.flows)
        pose = self.model.pose(by_origin["left"], by_origin["left_next"]) if needs.pose else None
        # Under autocast, a pass without gradients must come last: it would cache its weights' casts without them.
        with torch.no_grad():
            flows |= self._flows(by_origin, needs.fixed_flows)
            if needs.next_disparity:
                output = self.model(frames["left_next"], frames["right_next"], both_views=True)
                disparity |= {"left_next": output.left, "right_next": output.right}
        return Predictions(disparity, flows, pose, logits)
