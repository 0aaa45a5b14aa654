"""Which networks a run trains, and how fast."""

from dataclasses import dataclass

from apdepth.errors import InputError
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.prior_scaling import has_true_zero
from apdepth.training.mono.recipe import Recipe

_FULL_SIZE_PARAMETERS = 10**8
_FINE_TUNING_RATES = {"small": {"whole": 2e-4, "lora": 2e-3}, "full size": {"whole": 1e-5, "lora": 1e-4}}


@dataclass(frozen=True)
class Parts:
    prior: bool
    unet: bool

    def __str__(self) -> str:
        return " and ".join(name for name, trains in [("the prior", self.prior), ("the U-Net", self.unet)] if trains)


def parts_to_train(pipeline: ApDepthPipeline, recipe: Recipe, sharp_labels: bool) -> Parts:
    """Beside a prior that adapts, the U-Net's job is the outlines, so labels without sharp ones could only blunt it."""
    # The prior's loss needs disparity up to scale alone, and a U-Net that reads raw disparity is tied to that scale.
    can_adapt = has_true_zero(pipeline.prior.config) and pipeline.config.prior_output_scaling == "depth"
    prior = recipe.adapt_prior and can_adapt
    unet = recipe.train_unet
    if unet is None:
        only_sharpens = prior or (recipe.adapt_prior and pipeline.config.outline_threshold is not None)
        unet = sharp_labels or not only_sharpens or recipe.decoder_start_step is not None or recipe.aligns_features
    if not (prior or unet):
        raise InputError(
            "Nothing would train: only the priors of mini and large adapt, and this U-Net trains only on dense labels "
            "with sharp outlines, or with --train_unet true. Start from mini or large."
        )
    return Parts(prior, unet)


def learning_rate(pipeline: ApDepthPipeline, recipe: Recipe) -> float:
    """The U-Net's rate, of which the prior's is a share."""
    size = "full size" if pipeline.unet.num_parameters() > _FULL_SIZE_PARAMETERS else "small"
    return recipe.learning_rate or _FINE_TUNING_RATES[size]["lora" if recipe.lora_rank else "whole"]
