"""The settings of a prior's training."""

from typing import Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt

from training.mini.loop import MiniConfig
from training.mini.sources import SourceConfig


class Backbone(BaseModel):
    size: Literal["small", "base", "large", "giant"]
    repo_id: str
    revision: str


class PriorSet(SourceConfig):
    outlines: Literal["exact", "sparse", "misplaced"] = "exact"
    """Only exact labels teach fine detail. Around misplaced outlines, such as a Kinect's, the labels are dropped."""
    plain_sky: float = Field(0, ge=0, le=1)
    """The share of views whose sky is repainted without clouds. A prior would otherwise take such a sky for a wall."""


class PriorRecipe(MiniConfig):
    backbone: Backbone
    neck_widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] | None = None
    fusion_width: PositiveInt | None = None
    """Both widths default to those of Depth Anything V2 at the backbone's size."""
    initial_head: str | None = None
    """A prior of the same widths, whose head takes the place of a random one."""
    lora_rank: NonNegativeInt = 0
    """0 leaves the backbone frozen."""
    lora_first_block: NonNegativeInt = 0
    lora_learning_rate: PositiveFloat = 4e-4
    patch_counts: list[PositiveInt] = Field(min_length=1)
    """Each batch draws its size from these."""
    input_patches: PositiveInt
    """The size at which the finished prior runs."""
    sources: list[PriorSet] = Field(min_length=1)

    def rate_of(self, parameter_name: str) -> float:
        return self.lora_learning_rate if "lora_" in parameter_name else self.learning_rate
