"""What the card of a stereo run says."""

from apdepth.stereo import StereoModel
from apdepth.training.card import Card
from apdepth.training.stereo.recipe import StereoRecipe

_USAGE = """
Disparity from a rectified stereo pair.

```python
from transformers import AutoModel

model = AutoModel.from_pretrained("FOLDER_OR_HUB_ID", trust_remote_code=True)
disparity = model.predict(left, right)  # Bx3xHxW RGB in 0..1 gives Bx1xHxW pixels
```
"""
_TERMS = """
These weights carry the terms of the model that they started from and of the training data. KITTI is non-commercial
(CC BY-NC-SA 3.0), and so is apdepth's bundled stereo model, which was trained on it.
"""


def model_card(recipe: StereoRecipe, model: StereoModel) -> Card:
    # It has no pipeline_tag, since transformers' depth-estimation pipeline takes one image.
    metadata = {"library_name": "transformers", "tags": ["apdepth", "stereo", "depth-estimation"]}
    settings = {"Objective": recipe.objective.name, "AugUndo": "yes" if recipe.augundo else "no"}
    return Card(recipe, type(model).__name__, metadata, _USAGE, settings, _TERMS)
