"""A trained model as a complete pipeline with its card. Nothing here names a local path."""

import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi, ModelCardData

from apdepth.io.atomic import atomic_file
from apdepth.model_names import MODELS
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.publishing import publish_pipeline
from apdepth.training.mono.datasets import RecipeData
from apdepth.training.mono.lora import LORA_FILE, save_fused
from apdepth.training.mono.parts import Parts
from apdepth.training.mono.recipe import Recipe
from apdepth.training.mono.validation import Scores
from apdepth.training.resuming import CARD_FILE

_CARD = """---
{metadata}
---

# ApDepth, trained for {step} steps

One-step relative depth: 0 is near and 1 is far, up to an unknown scale and shift per image. The method is ApDepth
(https://github.com/Haruko386/ApDepth), with a Depth Anything V2 prior of the size `{prior}`.

```python
from diffusers import DiffusionPipeline
from PIL import Image

pipe = DiffusionPipeline.from_pretrained("FOLDER_OR_HUB_ID", trust_remote_code=True)
depth = pipe(Image.open("photo.jpg")).prediction[0]
```
{lora}
## Training

| Setting | Value |
|---|---|
{settings}

## Validation

{validation}

## Terms

These weights carry the terms of the model that they started from, of the prior and of the training data. Stable
Diffusion 2 is under CreativeML Open RAIL++-M. Depth Anything V2 Base, Large and Giant are non-commercial
(CC BY-NC 4.0). The bundled `mini` was trained on non-commercial and research-only data.
"""
_LORA_NOTE = f"""
The model here has its LoRA fused in. `{LORA_FILE}` is that LoRA alone, for `load_lora_weights` on the
model that training started from.
"""


@dataclass(frozen=True)
class Exporter:
    pipeline: ApDepthPipeline
    recipe: Recipe
    data: RecipeData
    parts: Parts

    def write(self, folder: Path, step: int, scores: Scores) -> None:
        save_fused(self.pipeline, folder)
        with atomic_file(folder / CARD_FILE) as scratch:
            scratch.write_text(self._card(step, scores), encoding="utf-8")

    def push(self, repo_id: str) -> str:
        folder = self.recipe.output_dir
        address = publish_pipeline(folder, repo_id)
        if self.recipe.lora_rank:
            HfApi().upload_file(path_or_fileobj=folder / LORA_FILE, path_in_repo=LORA_FILE, repo_id=repo_id)
        return address

    def _card(self, step: int, scores: Scores) -> str:
        recipe = self.recipe
        base = None if recipe.init_checkpoint else recipe.pretrained_model_name_or_path
        metadata = ModelCardData(
            library_name="diffusers",
            pipeline_tag="depth-estimation",
            license="other",
            tags=["apdepth", "depth"],
            base_model=_hub_id(base),
            datasets=[name for one in recipe.training_data if (name := _hub_id(one.location))] or None,
        )
        weights = (
            f"{name} {' to '.join(f'{w:g}' for w in dict.fromkeys(pair))}"
            for name, pair in recipe.loss_weights
            if any(pair)
        )
        settings = {
            "Started from": base if base in MODELS else _hub_id(base) or "a local model",
            "Training images": " + ".join(str(len(rows)) for rows in self.data.training),
            "Trained": self.parts,
            "The U-Net's loss weights": ", ".join(weights) if self.parts.unet else None,
            "Ramp of the weights": recipe.loss_ramp and "steps {} to {}".format(*recipe.loss_ramp),
            "Learning rate": recipe.learning_rate,
            "Decoder trained from step": recipe.decoder_start_step,
            "LoRA rank": recipe.lora_rank,
            "Seed": recipe.seed,
        }
        return _CARD.format(
            metadata=metadata.to_yaml(),
            step=step,
            prior=self.pipeline.config.prior_size,
            lora=_LORA_NOTE if recipe.lora_rank else "",
            settings="\n".join(f"| {name} | {value} |" for name, value in settings.items() if value is not None),
            validation=_score_table(scores) if scores else "This run had no validation data.",
        )


def _hub_id(location: str | None) -> str | None:
    is_id = location and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", location) and not Path(location).exists()
    return location if is_id else None


def _score_table(scores: Scores) -> str:
    rows = (
        f"| {name} | {one['images']} | {one['abs_rel']:.4f} | {one['delta1']:.4f} |" for name, one in scores.items()
    )
    return "\n".join(
        ["After a least-squares fit in depth.\n", "| Set | Images | AbsRel | δ1 |", "|---|--:|--:|--:|", *rows]
    )
