"""The model card of a training run. Nothing in it names a local path."""

from huggingface_hub import ModelCardData

from apdepth.io.tables import markdown_table
from apdepth.stereo import StereoModel
from apdepth.training.stereo.recipe import StereoRecipe
from apdepth.training.stereo.validation import Scores

_CARD = """---
{metadata}
---

# {architecture}, trained for {step} steps

Disparity from a rectified stereo pair. It was trained with apdepth's `{objective}` objective, {augundo} AugUndo.

```python
from transformers import AutoModel

model = AutoModel.from_pretrained("FOLDER_OR_HUB_ID", trust_remote_code=True)
disparity = model.predict(left, right)  # Bx3xHxW RGB in 0..1 gives Bx1xHxW pixels
```

## Validation

{validation}

## Terms

These weights carry the terms of the model that they started from and of the training data. KITTI is non-commercial
(CC BY-NC-SA 3.0), and so is apdepth's bundled stereo model, which was trained on it.
"""


def training_card(model: StereoModel, recipe: StereoRecipe, step: int, scores: Scores) -> str:
    metadata = ModelCardData(
        library_name="transformers", pipeline_tag="depth-estimation", license="other", tags=["apdepth", "stereo"]
    )
    rows = [(name, one["pairs"], f"{one['d1_all']:.2f}", f"{one['epe']:.3f}") for name, one in scores.items()]
    return _CARD.format(
        metadata=metadata.to_yaml(),
        architecture=type(model).__name__,
        step=step,
        objective=recipe.objective.name,
        augundo="with" if recipe.augundo else "without",
        validation=markdown_table(["Set", "Pairs", "D1 (%)", "EPE (px)"], rows) if rows else "This run had none.",
    )
