"""Adds `anchor_loss` to an objective's terms."""

import torch
from accelerate import Accelerator

from apdepth.errors import InputError
from apdepth.losses.anchor import anchor_loss
from apdepth.losses.photometric import Terms
from apdepth.mono.fingerprints import fingerprint
from apdepth.training.stereo.objectives import Batch
from apdepth.training.stereo.predictions import Predictions
from apdepth.training.stereo.recipe import StereoRecipe
from apdepth.training.stereo.starting import starting_model


class Anchor:
    """A frozen copy of the model that the run started from, which sees the clean frames."""

    def __init__(self, recipe: StereoRecipe, accelerator: Accelerator) -> None:
        model, new_parts = starting_model(recipe, None)
        if new_parts:
            raise InputError("anchor_weight needs a trained model to start from. Pass --anchor_weight 0.")
        self.fingerprint = fingerprint(model.state_dict())
        self.model = model.to(accelerator.device).eval().requires_grad_(False)
        self.weight, self.accelerator = recipe.anchor_weight, accelerator

    def added_to(self, terms: Terms, predicted: Predictions, batch: Batch) -> Terms:
        with self.accelerator.autocast():
            start = self.model.predict(batch["left"], batch["right"], both_views=True)
        fractions = torch.cat([predicted.disparity[view][0] for view in ("left", "right")], 1)
        change = anchor_loss(fractions * fractions.shape[-1], start, batch["scored"])
        return terms | {"anchor": change, "loss": terms["loss"] + self.weight * change}
