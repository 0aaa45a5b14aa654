"""The pipeline that a run starts from."""

from functools import partial
from pathlib import Path

from apdepth.io.progress import hide_loading_bars
from apdepth.io.repository import Repository
from apdepth.model_names import find_named
from apdepth.mono.building import from_stable_diffusion, tiny_pipeline
from apdepth.mono.loading import load
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.training.mono.lora import LORA_FILE, fuse_and_unload
from apdepth.training.mono.recipe import Recipe

TINY_MODEL = "tiny-random"
_STABLE_DIFFUSION_2_WIDTH = 1024
_load = partial(load, device="cpu", tuned=False)  # The tuning is for inference.


def starting_pipeline(recipe: Recipe, resumed: Path | None) -> ApDepthPipeline:
    """The base model on the CPU, under the weights of the `resumed` checkpoint or else of `init_checkpoint`."""
    hide_loading_bars()
    initial = recipe.init_checkpoint
    weights = resumed if resumed and not recipe.lora_rank else initial
    if weights is None:
        return _base(recipe)
    checkpoint = Repository(weights)
    if not checkpoint.has("unet") and checkpoint.find(LORA_FILE):
        pipeline = _base(recipe)
        pipeline.load_lora_weights(str(weights), weight_name=LORA_FILE)
        return fuse_and_unload(pipeline)
    if "empty_prompt" not in (checkpoint.read_json("model_index.json") or {}):  # The authors' layout.
        return _load(weights, recipe.prior, base=recipe.pretrained_model_name_or_path)
    own_prior = initial / "prior" if initial and (initial / "prior").is_dir() else None
    return _load(weights, recipe.prior or own_prior or _base(recipe).prior)


def _base(recipe: Recipe) -> ApDepthPipeline:
    name = recipe.pretrained_model_name_or_path
    if name == TINY_MODEL:
        return tiny_pipeline()
    unet = {} if find_named(name) else Repository(name).read_json("unet/config.json") or {}
    is_stable_diffusion = unet.get("in_channels") == 4
    if recipe.start == "trained":
        if is_stable_diffusion:
            raise ValueError(
                f"This recipe continues a trained model, and {name} is Stable Diffusion. Pass a finished run as "
                "--pretrained_model_name_or_path, or a checkpoint as --init_checkpoint along with --prior."
            )
        return _load(name, recipe.prior)
    if not is_stable_diffusion or unet.get("cross_attention_dim") != _STABLE_DIFFUSION_2_WIDTH:
        raise ValueError(
            f"This recipe starts from Stable Diffusion 2, whose U-Net has 4 input channels and a cross-attention width "
            f"of {_STABLE_DIFFUSION_2_WIDTH}, and {name} is not that. To continue a trained model, use finetune.yaml "
            "or pass --start trained --prior none."
        )
    if recipe.prior is None:
        raise ValueError("Stable Diffusion comes with no prior. Pass Depth Anything V2 as --prior.")
    return from_stable_diffusion(name, recipe.prior)
