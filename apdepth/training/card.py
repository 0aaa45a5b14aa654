"""The model card and the LICENSE file of a run. Neither names a local path."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData, metadata_load
from yaml import YAMLError

from apdepth.hub import is_hub_id, project_path
from apdepth.io.files import markdown_table
from apdepth.model_names import MODELS
from apdepth.pretrained import Repository
from apdepth.training.mono.recipe import Recipe
from apdepth.training.stereo.recipe import StereoRecipe

CARD_FILE = "README.md"
_DEPTH_USAGE = """One-step relative depth by [ApDepth](https://github.com/Haruko386/ApDepth): 0 is near and 1 is far,
up to an unknown scale and shift per image. Its scores are taken after a least-squares fit in depth.

```python
from diffusers import DiffusionPipeline
from PIL import Image

pipe = DiffusionPipeline.from_pretrained("FOLDER_OR_HUB_ID", trust_remote_code=True)
depth = pipe(Image.open("photo.jpg")).prediction[0]
```"""
_STEREO_USAGE = """Disparity from a rectified stereo pair.

```python
from transformers import AutoModel

model = AutoModel.from_pretrained("FOLDER_OR_HUB_ID", trust_remote_code=True)
disparity = model.predict(left, right)  # Bx3xHxW RGB in 0..1 gives Bx1xHxW pixels
```"""
_DEPTH_TAGS = {"library_name": "diffusers", "pipeline_tag": "depth-estimation", "tags": ["apdepth", "depth"]}
_STEREO_TAGS = {"library_name": "transformers", "tags": ["apdepth", "stereo", "depth-estimation"]}
_PAPER_TERMS = "Stable Diffusion 2 is under CreativeML Open RAIL++-M, whose use restrictions pass to its fine-tunes."
_PRIOR_TERMS = "The terms of the prior also apply. Depth Anything V2 Base, Large and Giant are under CC BY-NC 4.0."
_SHOWN = {"loss_ramp", "decoder_start_step", "lora_rank", "learning_rate", "seed"}


class Card:
    """`facts` join the main settings in the card's table."""

    def __init__(self, recipe: Recipe | StereoRecipe, title: str, facts: dict[str, Any]) -> None:
        start, base, terms = _starting_model(recipe)
        self.title, self.terms = title, [*terms.split("\n\n"), "The terms of the training data also apply."]
        self.facts = {"Started from": start, **facts, **recipe.model_dump(include=_SHOWN, exclude_none=True)}
        datasets = [one.location for one in recipe.training_data if _is_on_the_hub(one.location)]
        self.usage, tags = (_DEPTH_USAGE, _DEPTH_TAGS) if isinstance(recipe, Recipe) else (_STEREO_USAGE, _STEREO_TAGS)
        self.metadata: dict[str, Any] = {"base_model": base.get("base_model"), "datasets": datasets or None, **tags}
        self.metadata["license"] = base.get("license") or "other"
        if isinstance(recipe, Recipe) and recipe.start == "stable_diffusion":
            self.terms.append(_PAPER_TERMS)
        if isinstance(recipe, Recipe) and recipe.prior:  # The starting model's license no longer covers the result.
            self.metadata["license"] = "other"
            self.terms.append(_PRIOR_TERMS)
        if self.metadata["license"] == "other":
            self.metadata |= {"license_name": base.get("license_name") or "inherited-terms", "license_link": "LICENSE"}

    def write(self, folder: Path, step: int, validation: str) -> None:
        """`validation` is Markdown."""
        sections = [
            f"---\n{ModelCardData(**self.metadata).to_yaml()}\n---",
            f"# {self.title}, trained for {step} steps\n\n{self.usage}",
            f"## Training\n\n{markdown_table(['Setting', 'Value'], list(self.facts.items()))}",
            f"## Validation\n\n{validation}",
            "## Terms\n\n[LICENSE](LICENSE) has the terms that these weights inherit.\n",
        ]
        (folder / "LICENSE").write_text("\n\n".join(dict.fromkeys(self.terms)), encoding="utf-8")
        (folder / CARD_FILE).write_text("\n\n".join(sections), encoding="utf-8")


def _starting_model(recipe: Recipe | StereoRecipe) -> tuple[str, dict[str, Any], str]:
    """Its public name, its card's metadata, and its terms."""
    start, finished = recipe.pretrained_model_name_or_path, recipe.init_checkpoint
    start = str(finished) if finished and (not start or (finished / CARD_FILE).exists()) else start
    if not start:
        return "new weights", {}, "These weights were trained from scratch."
    if named := MODELS.get(start):
        stem = start.partition("-")[0] if isinstance(recipe, Recipe) else "stereo_mini"
        card, source = project_path(f"model_cards/{stem}.md"), named.prior or named.location
        found = metadata_load(card) if card.exists() else {"base_model": source if is_hub_id(source) else None}
        return start, found or {}, f"The terms of `{start}` apply: {named.license}."
    found, terms = {}, "The starting model's terms apply. apdepth's bundled models, except `open`, are non-commercial."
    with suppress(OSError, ValueError, YAMLError):  # It may have no card, or be gone when a run resumes.
        files = {path.name: path for path in Repository(start).find(CARD_FILE, "LICENSE")}
        found = metadata_load(files.get(CARD_FILE, "")) or {}
        terms = files["LICENSE"].read_text(encoding="utf-8") if "LICENSE" in files else terms
    return (start, found | {"base_model": start}, terms) if _is_on_the_hub(start) else ("a local model", found, terms)


def _is_on_the_hub(name: str) -> bool:
    """`output/mine` looks like a Hub id once that folder has been deleted, but its parent gives it away."""
    return is_hub_id(name) and not Path(name).parent.exists()
