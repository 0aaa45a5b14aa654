"""`apdepth.load`: one call for the named models, our own checkpoints and the authors' layouts."""

import inspect
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, AutoencoderTiny, UNet2DConditionModel
from transformers import CLIPTextModel, CLIPTokenizer, DepthAnythingForDepthEstimation

from apdepth.errors import InputError
from apdepth.model_names import WEIGHTS, find_named
from apdepth.mono.checkpoints import has_exact_record, require_own_base
from apdepth.mono.pipeline_apdepth import ApDepthPipeline, has_digest, has_true_zero, size_name
from apdepth.mono.priors import PRIOR_DIGEST_FILE, PriorSource, load_prior
from apdepth.mono.tuning import tune_pipeline
from apdepth.pretrained import LOADING, Repository, read_tensors, resolve_device, resolve_dtype
from apdepth.speed.layers import use_int8, use_tiny_decoder


def load(
    model: str | Path | None = None,
    prior: PriorSource | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    *,
    base: str | Path | None = None,
    tuned: bool = True,
    int8: bool = False,
    tiny_decoder: str | Path | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | Path | None = None,
    local_files_only: bool = False,
) -> ApDepthPipeline:
    """Load a depth pipeline. No code from the checkpoint is run.

    Args:
        model: A name that `apdepth models` lists (by default `"mini"`); a folder or Hub id written by
            `save_pretrained`; the authors' pipeline; or one of their training checkpoints.
        prior: A Depth Anything V2 `.pth` file, folder or Hub id. The authors' checkpoints need one. In other
            models it replaces their own, and a bundled prior runs beside it to find its unknown shift.
        device: By default CUDA, then Apple MPS, then the CPU.
        dtype: float32, float16 or bfloat16. By default float16 on CUDA, and float32 elsewhere.
        base: The Stable Diffusion 2 that supplies the parts which an authors' training checkpoint lacks.
        tuned: `False` leaves every layer as diffusers and transformers define it.
        int8: Run the prior's linear layers in 8 bits on the CPU, at some cost in accuracy.
        tiny_decoder: An `AutoencoderTiny` (`madebyollin/taesd`) to decode with, at some cost in accuracy.
        revision: The branch, tag or commit of `model` on the Hub. All its files come from one commit.
        token, cache_dir, local_files_only: As in `from_pretrained`, for every download.

    Example:
        ```python
        pipe = apdepth.load("mini", device="cpu")
        result = apdepth.predict("photo.jpg", pipe)
        ```
    """
    device, weight_dtype = resolve_device(device), resolve_dtype(dtype)
    if int8 and (device.type, weight_dtype) != ("cpu", torch.float32):
        raise InputError("8-bit layers work only on the CPU, in float32.", "int8")
    repository = Repository("mini" if model is None else model, revision, token, cache_dir, local_files_only)
    with LOADING:
        if prior is not None and not find_named(model) and has_exact_record(repository):
            pipeline = load_unchecked(repository, prior, base)
            require_own_base(pipeline, repository)
            pipeline.to(weight_dtype, silence_dtype_warnings=True)
        else:
            pipeline = load_unchecked(repository, prior, base, weight_dtype)
        if tuned:
            tune_pipeline(pipeline, dtype is None, device)
        else:
            pipeline.to(device, silence_dtype_warnings=True)
        if int8:
            use_int8(pipeline.prior)
        if tiny_decoder is not None:
            use_tiny_decoder(pipeline.vae, repository.other(tiny_decoder).load(AutoencoderTiny))
    return pipeline


def load_unchecked(
    repository: Repository,
    prior: PriorSource | None,
    base: str | Path | None = None,
    dtype: torch.dtype = torch.float32,
) -> ApDepthPipeline:
    """`load` on the CPU with stock layers, without checking that a checkpoint of format 1 gets its own prior."""
    settings = repository
    if named := find_named(repository.location):
        repository = replace(repository, location=named.location)
        settings = Repository(named.settings) if named.settings else repository
        prior = named.find_prior() if prior is None else prior
    index = ApDepthPipeline.load_config(files[0]) if (files := settings.find("model_index.json")) else {}
    if not repository.has("unet"):
        raise FileNotFoundError(f"{repository} has no unet/config.json. Pass the folder that holds unet/ as the model.")
    if "empty_prompt" not in index:
        return _load_published(repository, prior, base, dtype)
    return _load_complete(repository, index, prior, dtype)


def load_vae(repository: Repository, dtype: torch.dtype = torch.float32) -> AutoencoderKL | AutoencoderTiny:
    is_tiny = (repository.read_json("vae/config.json") or {}).get("_class_name") == "AutoencoderTiny"
    return repository.load(AutoencoderTiny if is_tiny else AutoencoderKL, "vae", dtype)


def encode_empty_prompt(repository: Repository) -> list[list[float]]:
    """The start and end token's hidden states. Padding them to 77 tokens would give another model."""
    files = repository.find("tokenizer/*")
    if not {"vocab.json", "tokenizer.json"} & {file.name for file in files}:
        raise FileNotFoundError(f"{repository} has no tokenizer/vocab.json. Copy or download the tokenizer again.")
    tokens = CLIPTokenizer.from_pretrained(files[0].parent)("", return_tensors="pt").input_ids
    with torch.no_grad():
        return repository.load(CLIPTextModel, "text_encoder")(tokens).last_hidden_state[0].tolist()


def _load_complete(
    repository: Repository, index: dict[str, Any], prior: PriorSource | None, dtype: torch.dtype
) -> ApDepthPipeline:
    is_replaced = prior is not None
    if prior is None:
        if not (files := repository.find("prior/*")):
            raise FileNotFoundError(f"{repository} has no prior/. Pass the one that its run used as `prior`.")
        prior = files[0].parent
    settings = {name: index[name] for name in inspect.signature(ApDepthPipeline).parameters if name in index}
    parts = {
        "prior": load_prior(prior, dtype, **repository.access),
        "unet": repository.load(UNet2DConditionModel, "unet", dtype),
        "vae": load_vae(repository, dtype),
        "reference_prior": None,
    }
    for record in repository.find(PRIOR_DIGEST_FILE) if is_replaced else []:
        if not has_digest(parts["prior"], read_tensors(record)["prior"]):
            raise InputError(f"{repository} was trained with another prior. Give the one that its run used.", "prior")
    # Format 1 had no reference prior and did not size priors by the shorter side. Its results must stay the same.
    settings.setdefault("adds_reference_prior", index.get("format_version", 1) > 1)
    config = parts["prior"].config
    if index.get("prior_output_scaling") == "depth" and not has_true_zero(config):
        if any(index.get("reference_prior", ())):
            parts["reference_prior"] = repository.load(DepthAnythingForDepthEstimation, "reference_prior", dtype)
        elif is_replaced and (owner := settings["adds_reference_prior"]):
            folder = WEIGHTS / ("open" if owner == "open" else "mini") / "prior"
            parts["reference_prior"] = load_prior(folder, dtype, **repository.access)
        if is_replaced and settings["adds_reference_prior"] and not hasattr(config, "input_patches"):
            config.input_by_shorter_side = True
    return ApDepthPipeline(**settings | parts)


def _load_published(
    checkpoint: Repository, prior: PriorSource | None, base: str | Path | None, dtype: torch.dtype
) -> ApDepthPipeline:
    if (checkpoint.read_json("unet/config.json") or {}).get("in_channels") == 4:
        raise InputError(f"{checkpoint} is Stable Diffusion and not ApDepth. Give it as a checkpoint's base.", "base")
    if prior is None:
        raise InputError(f"{checkpoint} includes no prior. The authors use depth_anything_v2_vitg.pth.", "prior")
    record = checkpoint.read_json("apdepth_training.json") or {}
    if record.get("has_finetuned_vae") and not checkpoint.has("vae"):
        raise FileNotFoundError(f"{checkpoint} was trained with its own vae, but has no vae/. Copy it from the run.")
    sources = [checkpoint, checkpoint.other(base)] if base is not None else [checkpoint]

    def source_of(part: str) -> Repository:
        for source in sources:
            if source.has(part):
                return source
        raise FileNotFoundError(f"{sources[-1]} has no {part}/. Pass a whole Stable Diffusion 2 as `base` (--base).")

    vae_source, prompt_source = source_of("vae"), source_of("text_encoder")
    index = prompt_source.read_json("model_index.json") or {}
    pipeline = ApDepthPipeline(
        prior=load_prior(prior, dtype, **checkpoint.access),
        empty_prompt=encode_empty_prompt(prompt_source),
        unet=checkpoint.load(UNet2DConditionModel, "unet", dtype),
        vae=load_vae(vae_source, dtype),
        default_processing_resolution=index.get("default_processing_resolution"),
    )
    if (size := size_name(pipeline.prior.config)) != "giant":
        message = f"{checkpoint} does not record its prior. The authors use the giant, and this is the {size} prior."
        warnings.warn(f"{message} The depth is wrong unless the unet was trained with it.", stacklevel=4)
    return pipeline
