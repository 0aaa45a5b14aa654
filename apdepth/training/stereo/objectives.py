"""The losses that a config can name, each with what it needs predicted."""

from typing import Annotated, Any, Literal

import torch.nn.functional as F
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from apdepth.losses import bridgedepthflow, unos
from apdepth.losses.disparity_labels import disparity_error, level_cross_entropy
from apdepth.losses.photometric import Terms, weigh
from apdepth.stereo import StereoConfig
from apdepth.training.config import Settings
from apdepth.training.stereo.predictions import Needs, Predictions

Batch = dict[str, Tensor]
"""The clean frames and `scored`, with `intrinsics` and `labels` if the loss needs them."""
_FORWARD, _BACKWARD = ("left", "left_next"), ("left_next", "left")


def _together(first: Terms, second: Terms) -> Terms:
    return first | second | {"loss": first["loss"] + second["loss"]}


class Labels(Settings):
    name: Literal["labels"]

    @property
    def needs(self) -> Needs:
        return Needs(views=1, labels=True)

    def __call__(self, predicted: Predictions, batch: Batch, config: StereoConfig) -> Terms:
        labels = batch["labels"]
        scales = (F.interpolate(scale, labels.shape[2:], mode="bilinear") for scale in predicted.disparity["left"])
        terms = [{"error": disparity_error(s * labels.shape[-1], labels) / 2**n} for n, s in enumerate(scales)]
        if predicted.logits is None:
            return weigh(terms, {"error": 1})
        assert config.max_disparity, "A model that gives logits must state its range."
        terms.append({"cross_entropy": level_cross_entropy(predicted.logits, labels, config.max_disparity)})
        return weigh(terms, {"error": 1, "cross_entropy": 1})


class _WithStereo(Settings):
    smoothness_weight: NonNegativeFloat = 10

    def stereo_terms(self, predicted: Predictions, batch: Batch) -> Terms:
        pyramids = predicted.disparity["left"], predicted.disparity["right"]
        return unos.stereo_loss(batch["left"], batch["right"], *pyramids, batch["scored"], self.smoothness_weight)


class Stereo(_WithStereo):
    name: Literal["stereo"]

    @property
    def needs(self) -> Needs:
        return Needs(views=2)

    def __call__(self, predicted: Predictions, batch: Batch, config: StereoConfig) -> Terms:
        return self.stereo_terms(predicted, batch)


class Flow(Settings):
    name: Literal["flow"]

    @property
    def needs(self) -> Needs:
        return Needs(flows=(_FORWARD,), fixed_flows=(_BACKWARD,))

    def __call__(self, predicted: Predictions, batch: Batch, config: StereoConfig) -> Terms:
        flows = predicted.flows[_FORWARD], predicted.flows[_BACKWARD]
        return unos.flow_loss(batch["left"], batch["left_next"], *flows, batch["scored"])


class Depth(_WithStereo):
    name: Literal["depth"]

    @property
    def needs(self) -> Needs:
        return Needs(views=2, fixed_flows=(_BACKWARD,), pose=True)

    def __call__(self, predicted: Predictions, batch: Batch, config: StereoConfig) -> Terms:
        assert predicted.pose is not None
        temporal = unos.depth_loss(
            batch["left"],
            batch["left_next"],
            predicted.disparity["left"],
            predicted.pose,
            predicted.flows[_BACKWARD],
            batch["intrinsics"],
            batch["scored"],
        )
        return _together(self.stereo_terms(predicted, batch), temporal)


class DepthFlow(_WithStereo):
    name: Literal["depthflow"]
    still_threshold: PositiveFloat = 4

    @property
    def needs(self) -> Needs:
        return Needs(views=2, next_disparity=True, flows=(_FORWARD,), fixed_flows=(_BACKWARD,), pose=True)

    def __call__(self, predicted: Predictions, batch: Batch, config: StereoConfig) -> Terms:
        assert predicted.pose is not None
        temporal = unos.depthflow_loss(
            batch["left"],
            batch["left_next"],
            predicted.disparity["left"],
            predicted.disparity["left_next"][0],
            predicted.pose,
            predicted.flows[_FORWARD],
            predicted.flows[_BACKWARD],
            batch["intrinsics"],
            batch["scored"],
            self.still_threshold,
        )
        return _together(self.stereo_terms(predicted, batch), temporal)


class Cycle(Settings):
    name: Literal["cycle"]
    two_warp: Literal[0, 1, 2, 3] = 0

    @property
    def needs(self) -> Needs:
        return Needs(flows=bridgedepthflow.CYCLE_PAIRS)

    def __call__(self, predicted: Predictions, batch: Batch, config: StereoConfig) -> Terms:
        frames = {name: batch[name] for name in self.needs.frames}
        return bridgedepthflow.cycle_loss(frames, predicted.flows, batch["scored"], self.two_warp)


class FourPass(Settings):
    name: Literal["four_pass"]
    temporal_weight: NonNegativeFloat = 0.1

    @property
    def needs(self) -> Needs:
        temporal = bridgedepthflow.TEMPORAL_PAIRS if self.temporal_weight else ()
        return Needs(flows=(*bridgedepthflow.STEREO_PAIRS, *temporal))

    def __call__(self, predicted: Predictions, batch: Batch, config: StereoConfig) -> Terms:
        frames = {name: batch[name] for name in self.needs.frames}
        return bridgedepthflow.four_pass_loss(frames, predicted.flows, batch["scored"], self.temporal_weight)


def _with_name(objective: Any) -> Any:
    """`objective: stereo` stands for `objective: {name: stereo}`."""
    settings = {"name": objective} if isinstance(objective, str) else objective
    if isinstance(settings, dict) and isinstance(settings.get("name"), str):
        return settings | {"name": settings["name"].strip().lower()}
    return settings


_AnyObjective = Labels | Stereo | Flow | Depth | DepthFlow | Cycle | FourPass
Objective = Annotated[_AnyObjective, Field(discriminator="name"), BeforeValidator(_with_name)]
