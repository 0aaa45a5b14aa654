"""Small networks that read a frozen prior's tokens. One finds the camera and the scale, and one the normals."""

from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize, pad, pixel_unshuffle

from apdepth.model_names import HEAD_OUTPUTS, HEADS_OF, heads_file
from apdepth.mono.pipeline_apdepth import has_digest, prior_input

PATCHES = 588
"""The heads see every image as about this many patches, which is 21x28 at 3:4."""
NORMALS_PER_PATCH = 16
"""Along each side."""


def look(prior: Any, image: Tensor, patches: int, with_disparity: bool) -> list[Tensor]:
    """What the heads read of Bx3xHxW RGB in 0..1.

    First come the tokens of all tapped blocks, as a BxCxhxw map. Then the prior's input, and perhaps its output.
    """
    pixels = prior_input(image * 2 - 1, "imagenet", prior.config, patches).to(prior.dtype)
    rows, columns = (side // prior.config.patch_size for side in pixels.shape[2:])
    tokens = prior.backbone(pixels).feature_maps
    seen = [torch.cat(tokens, 2)[:, 1:].unflatten(1, (rows, columns)).movedim(3, 1), pixels]
    if with_disparity:
        seen.append(prior.head(prior.neck(list(tokens), rows, columns), rows, columns)[:, None])
    return [maps.float() for maps in seen]


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d(width, width, 3, 1, 1), nn.ReLU(), nn.Conv2d(width, width, 1))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class CameraHead(nn.Module):
    """Each patch tells how wide it is in meters, and votes for a focal length. Their product is its depth."""

    def __init__(self, channels: int, width: int = 96) -> None:
        super().__init__()
        self.from_tokens, self.from_place = nn.Conv2d(channels, width, 1), nn.Conv2d(2, width, 1)
        self.nearby, self.whole_image = _Residual(width), nn.Conv2d(width, width, 1)
        self.out = nn.Sequential(nn.ReLU(), nn.Conv2d(width, width, 1), nn.ReLU(), nn.Conv2d(width, 4, 1))

    def forward(self, tokens: Tensor) -> Tensor:
        """Bx4xhxw logarithms of the width, its likely error, the focal length in patches, and that vote's weight."""
        y, x = (torch.arange(side, device=tokens.device).float() for side in tokens.shape[2:])
        place = torch.stack(torch.meshgrid(y - y.mean(), (x - x.mean()).abs(), indexing="ij"))[None] / 10
        features = self.nearby(self.from_tokens(tokens) + self.from_place(place))
        return self.out(features + self.whole_image(features.relu().mean((2, 3), keepdim=True)))


def log_focal_length(patches: Tensor) -> Tensor:
    """The outcome of the votes in the output of a `CameraHead`."""
    return (patches[:, 2].flatten(1) * patches[:, 3].flatten(1).softmax(1)).sum(1)


class NormalsHead(nn.Module):
    """The tokens say what a surface is, the prior's slopes how it lies, and the pixels where its details are."""

    def __init__(self, channels: int, width: int = 192, fine_width: int = 40) -> None:
        super().__init__()
        self.from_tokens, self.from_slopes = nn.Conv2d(channels, width, 1), nn.Conv2d(3 * 16, width, 1)
        self.coarse = nn.Sequential(
            _Residual(width), _Residual(width), nn.Conv2d(width, 32 * 16, 1), nn.PixelShuffle(4)
        )
        self.from_pixels = nn.Sequential(nn.Conv2d(3, 32, 8, 4, 2), nn.ReLU())
        self.fine = nn.Sequential(
            nn.Conv2d(32 + 32 + 3, fine_width, 1),
            *(_Residual(fine_width) for _ in range(3)),
            nn.Conv2d(fine_width, 3 * 16, 3, 1, 1),
            nn.PixelShuffle(4),
        )

    def forward(self, tokens: Tensor, pixels: Tensor, disparity: Tensor) -> Tensor:
        """Bx3xHxW unit vectors, with x right, y up and z at the viewer."""
        rows, columns = tokens.shape[2:]
        size = (rows * NORMALS_PER_PATCH, columns * NORMALS_PER_PATCH)
        level = interpolate(disparity.clamp_min(1e-3).log(), (rows * 4, columns * 4), mode="bilinear")
        level = pad(level, (1, 1, 1, 1), mode="replicate")
        across, down = level[..., 1:-1, 2:] - level[..., 1:-1, :-2], level[..., 2:, 1:-1] - level[..., :-2, 1:-1]
        slopes = normalize(torch.cat([-across, down, torch.full_like(down, 0.02)], 1))  # Normals, for a usual lens.

        coarse = self.coarse(self.from_tokens(tokens) + self.from_slopes(pixel_unshuffle(slopes, 4)))
        fine = self.fine(torch.cat([coarse, self.from_pixels(interpolate(pixels, size, mode="bilinear")), slopes], 1))
        return normalize(fine + fine.new_tensor([0, 0, 1])[:, None, None])  # Most surfaces face the viewer.


class Heads(nn.Module):
    """The bundled heads on the prior of the model `owner`. The camera head costs next to nothing, so it always runs."""

    inputs = ("image",)

    def __init__(self, prior: Any, owner: str, head: str) -> None:
        super().__init__()
        channels, tensors = sum(prior.backbone.channels), load_file(heads_file(owner))
        heads = nn.ModuleDict({"camera": CameraHead(channels), "normals": NormalsHead(channels)})
        heads.load_state_dict({key: one for key, one in tensors.items() if not key.startswith("fits.")})
        self.parts, self.outputs = nn.ModuleDict({"prior": prior, **heads}), HEAD_OUTPUTS[head]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """The focal length in patches, each patch's width and likely error as logarithms, and perhaps the normals."""
        tokens, *others = look(self.parts["prior"], image, PATCHES, with_disparity="normals" in self.outputs)
        patches = self.parts["camera"](tokens)
        normals = [self.parts["normals"](tokens, *others)] if "normals" in self.outputs else []
        return log_focal_length(patches).exp(), patches[:, :2], *normals


def heads_for(pipeline: Any) -> str | None:
    """Whose heads suit a pipeline. None do after fine-tuning, since the model then knows its subject better."""
    if getattr(pipeline.prior, "peft_config", None) or pipeline.prior.device.type == "meta":  # Meta is offloaded.
        return None
    prior = pipeline.reference_prior or pipeline.prior
    for name, owner in HEADS_OF.items():
        if has_digest(prior.backbone.encoder.layer[-1], load_file(heads_file(owner))[f"fits.{name}"]):
            return owner
    return None
