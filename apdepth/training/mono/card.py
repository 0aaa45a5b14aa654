"""What the card of a monocular run says."""

from apdepth.training.card import Card
from apdepth.training.mono.datasets import RecipeData
from apdepth.training.mono.lora import LORA_FILE
from apdepth.training.mono.parts import Parts
from apdepth.training.mono.recipe import Recipe

_USAGE = """
One-step relative depth: 0 is near and 1 is far, up to an unknown scale and shift per image. The method is ApDepth
(https://github.com/Haruko386/ApDepth). Its scores are taken after a least-squares fit in depth.

```python
from diffusers import DiffusionPipeline
from PIL import Image

pipe = DiffusionPipeline.from_pretrained("FOLDER_OR_HUB_ID", trust_remote_code=True)
depth = pipe(Image.open("photo.jpg")).prediction[0]
```
"""
_LORA_NOTE = f"""
The model here has its LoRA fused in. `{LORA_FILE}` is that LoRA alone, for `load_lora_weights` on the
model that training started from.
"""
_TERMS = """
These weights carry the terms of the model that they started from, of the prior and of the training data. Stable
Diffusion 2 is under CreativeML Open RAIL++-M. Depth Anything V2 Base, Large and Giant are non-commercial
(CC BY-NC 4.0). The bundled `mini` and `large` were trained on non-commercial and research-only data.
"""


def model_card(recipe: Recipe, data: RecipeData, parts: Parts, prior_size: str) -> Card:
    weights = []
    for name, (before, after) in recipe.loss_weights:
        if before or after:
            weights.append(f"{name} {before:g}" if before == after else f"{name} {before:g} to {after:g}")
    settings = {
        "Prior": f"Depth Anything V2's architecture, {prior_size}",
        "Training images": " + ".join(str(len(rows)) for rows in data.training),
        "Trained": parts,
        "The U-Net's loss weights": ", ".join(weights) if parts.unet else None,
        "Ramp of the weights": recipe.loss_ramp and "steps {} to {}".format(*recipe.loss_ramp),
        "Decoder trained from step": recipe.decoder_start_step,
        "LoRA rank": recipe.lora_rank,
    }
    metadata = {"library_name": "diffusers", "pipeline_tag": "depth-estimation", "tags": ["apdepth", "depth"]}
    return Card(recipe, "ApDepth", metadata, _USAGE + (_LORA_NOTE if recipe.lora_rank else ""), settings, _TERMS)
