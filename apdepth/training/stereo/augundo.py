"""AugUndo (Wu et al., ECCV 2024) for stereo: augment what a model sees, undo it on what the model says.

The loss then compares clean frames, so the augmentation can be harsher than a photometric loss would bear.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from apdepth.errors import InputError
from apdepth.stereo.modeling_stereo import Pyramid
from apdepth.training.config import Settings
from apdepth.training.stereo import colors

Frames = dict[str, Tensor]
"""Bx3xHxW images in 0..1: `left` and `right`, and perhaps `left_next` and `right_next`."""
OTHER_CAMERA = {"left": "right", "right": "left", "left_next": "right_next", "right_next": "left_next"}


def _ordered(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] > span[1]:
        raise InputError(f"give the lower end first, not {list(span)}")
    return span


Probability = Annotated[float, Field(ge=0, le=1)]
Factors = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ordered)]
_Turn = Annotated[float, Field(ge=-0.5, le=0.5)]
_REFUSED = {
    ("rotat",): "it takes matching points off their shared row",
    (
        "vertical_flip",
        "flip_vertical",
        "vflip",
    ): "no rig sees an upside-down world, so it would unlearn where ground is",
    (
        "vertical_shift",
        "vertical_translat",
    ): "it moves the horizon, whose height a rig's model learns as a cue to depth",
    ("resiz", "scale", "zoom"): "it changes disparity itself, as another focal length would",
}


def _where(chosen: Tensor, changed: Tensor, unchanged: Tensor) -> Tensor:
    return torch.where(chosen.view(-1, *[1] * (changed.ndim - 1)), changed, unchanged)


def _shifted(values: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
    """Move each map right by its number of pixels, repeating the edge. Also says which columns are not repeats."""
    width = values.shape[-1]
    wanted = torch.arange(width, device=values.device) - shifts.float().view(-1, 1, 1, 1)
    source = wanted.clamp(0, width - 1)
    below, above = (values.gather(-1, end.long().expand_as(values)) for end in (source.floor(), source.ceil()))
    return torch.lerp(below, above, source.frac().to(values.dtype)), source == wanted


@dataclass(frozen=True)
class Geometry:
    """What was done to each sample: a mirror with exchange of the cameras, then a shift to the right in pixels."""

    mirrored: Tensor
    shift: Tensor

    def exchange(self, frames: Frames) -> Frames:
        """Swap the cameras of mirrored samples. On augmented frames, this names each after the one it was made from."""
        return {name: _where(self.mirrored, frames[OTHER_CAMERA[name]], frame) for name, frame in frames.items()}

    def apply(self, frames: Frames) -> Frames:
        if not (self.mirrored.any() or self.shift.any()):
            return frames
        return {name: _shifted(self._mirror(frame), self.shift)[0] for name, frame in self.exchange(frames).items()}

    def _mirror(self, values: Tensor) -> Tensor:
        return _where(self.mirrored, values.flip(-1), values)

    def _undo(self, pyramid: Sequence[Tensor]) -> Pyramid:
        undone = []
        for values in pyramid:
            moved, seen = _shifted(values, -self.shift * (values.shape[-1] / pyramid[0].shape[-1]))
            # The repeats would otherwise pile their gradients on the one column that they copy.
            undone.append(self._mirror(moved.where(seen, moved.detach())))
        return tuple(undone)

    def undo_disparity(self, left: Sequence[Tensor], right: Sequence[Tensor]) -> tuple[Pyramid, Pyramid]:
        """Return both pyramids, in any unit, to their own view and place."""
        scales = zip(self._undo(left), self._undo(right), strict=True)
        views = [self.exchange({"left": one, "right": other}) for one, other in scales]
        return tuple(view["left"] for view in views), tuple(view["right"] for view in views)

    def undo_flow(self, flow: Sequence[Tensor]) -> Pyramid:
        """The flow between two clean frames, given that between the frames made from them (see `exchange`)."""
        return tuple(_where(self.mirrored, s * s.new_tensor([-1, 1]).view(2, 1, 1), s) for s in self._undo(flow))

    def undo_pose(self, pose: Tensor) -> Tensor:
        """Likewise for Bx6 (tx, ty, tz, rx, ry, rz)."""
        return _where(self.mirrored, pose * pose.new_tensor([-1, 1, 1, 1, -1, -1]), pose)

    def scored(self, frame: Tensor) -> Tensor:
        """Bx1xHxW on the clean frames: 0 in the columns that the shift hid from the model, which a loss must skip."""
        ones = torch.ones_like(frame[:, :1])
        return ones * self._mirror(_shifted(ones[:, :, :1], -self.shift)[1])


class AugUndo(Settings):
    """Which operations to draw. The defaults are those published for UnOS.

    Each sample has its own draws, which all of its frames share. Only the noise differs between frames.

    Attributes:
        brightness, contrast, gamma, hue, saturation: Ranges, or `None`. Each applies with `color_probability`.
        noisy_views: Which camera gets the noise, whose standard deviation is `noise`.
        max_shift: The longest horizontal shift, as a share of the width.
    """

    color_probability: Probability = 0.5
    brightness: Factors | None = (0.8, 1.2)
    contrast: Factors | None = (0.8, 1.2)
    gamma: Factors | None = None
    hue: Annotated[tuple[_Turn, _Turn], AfterValidator(_ordered)] | None = None
    saturation: Factors | None = (0.8, 1.2)
    blur_probability: Probability = 0.25
    blur_sizes: Annotated[tuple[Literal[3, 5, 7, 9, 11], ...], Field(min_length=1)] = (3, 5, 7)
    blur_sigma: Factors = (0.1, 2)
    noise_probability: Probability = 0.5
    noise: NonNegativeFloat = 0.02
    noisy_views: Literal["left", "both"] = "left"
    mirror_probability: Probability = 0.5
    shift_probability: Probability = 0.5
    max_shift: Annotated[float, Field(ge=0, le=0.5)] = 0.1

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_geometry(cls, settings: Any) -> Any:
        for key in settings if isinstance(settings, Mapping) else ():
            for words, reason in _REFUSED.items():
                if any(word in str(key).lower() for word in words):
                    raise InputError(f"{key} is not offered for stereo: {reason}")
        return settings

    @property
    def moves_pixels(self) -> bool:
        return bool(self.mirror_probability or self.shift_probability)

    def __call__(self, frames: Frames, generator: torch.Generator | None = None) -> tuple[Frames, Geometry]:
        """Augment a copy of `frames` on their device. `generator` must be on that device too."""
        like = frames["left"]

        def uniform(low: float = 0, high: float = 1) -> Tensor:
            return torch.empty(len(like), device=like.device).uniform_(low, high, generator=generator)

        def change(operation: Any, probability: float, *amounts: Tensor) -> Frames:
            if not (chosen := uniform() < probability).any():
                return frames
            return {name: _where(chosen, operation(frame, *amounts), frame) for name, frame in frames.items()}

        for name in ("brightness", "contrast", "gamma", "hue", "saturation"):
            if span := getattr(self, name):
                frames = change(getattr(colors, name), self.color_probability, uniform(*span))
        sizes = like.new_tensor(self.blur_sizes)[uniform(0, len(self.blur_sizes)).long()]
        frames = change(colors.blur, self.blur_probability, uniform(*self.blur_sigma), sizes)

        shift = (uniform(-self.max_shift, self.max_shift) * like.shape[-1]).long() * (
            uniform() < self.shift_probability
        )
        geometry = Geometry(uniform() < self.mirror_probability, shift)
        frames = dict(geometry.apply(frames))

        # Noise comes last, so that it is on the view that the model takes for the left one.
        spread = (self.noise * (uniform() < self.noise_probability)).view(-1, 1, 1, 1)
        for name in frames:
            if self.noisy_views == "both" or name.startswith("left"):
                frames[name] = frames[name] + spread * torch.randn(like.shape, generator=generator, device=like.device)
        return frames, geometry
