"""The settings of a prior's training."""

from typing import Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from training.mini.loop import MiniConfig
from training.mini.sources import SourceConfig
from training.mini.views import ViewSource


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
    tapped_blocks: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] | None = None
    """The blocks that the head reads, counted from 1. The backbone ends with the last of them."""
    neck_widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] | None = None
    fusion_width: PositiveInt | None = None
    """These three default to those of Depth Anything V2 at the backbone's size."""
    initial_head: str | None = None
    """A prior of the same widths, whose head takes the place of a random one."""
    lora_rank: NonNegativeInt = 0
    """0 leaves the backbone frozen."""
    lora_first_block: NonNegativeInt = 0
    lora_learning_rate: PositiveFloat = 4e-4
    patch_counts: list[PositiveInt] = Field(default_factory=list)
    """Each batch from `sources` draws its size from these."""
    input_patches: PositiveInt
    """The size at which the finished prior runs."""
    sources: list[PriorSet] = Field(default_factory=list)
    stored_views: list[ViewSource] = Field(default_factory=list)
    """These take the place of `sources` if the backbone is frozen, so that it runs only once on each image."""
    dropout: float = Field(0, ge=0, lt=1)
    """The share of the tokens' channels that is hidden from the head in each image."""

    @model_validator(mode="after")
    def _has_one_kind_of_data(self) -> Self:
        if bool(self.stored_views) == bool(self.sources and self.patch_counts) or (
            self.stored_views and self.lora_rank
        ):
            raise ValueError("Give either sources and patch_counts, or stored_views with lora_rank 0.")
        return self

    def rate_of(self, parameter_name: str) -> float:
        return self.lora_learning_rate if "lora_" in parameter_name else self.learning_rate
