"""Loading a Depth Anything V2 prior from any of the forms in which it is published."""

import re
from pathlib import Path
from typing import Any, TypeAlias

import torch
from huggingface_hub import hf_hub_download
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation

from apdepth.errors import InputError
from apdepth.hub.progress import download_bar
from apdepth.hub.repository import Repository, load_whole, read_tensors
from apdepth.mono.prior_conversion import convert_prior
from apdepth.mono.prior_scaling import use_original_positions

PriorSource: TypeAlias = str | Path | DepthAnythingForDepthEstimation
HEAD_FILE = "head.safetensors"
LORA_UP, LORA_DOWN = ".lora_up", ".lora_down"
# These have the same tensors as Depth Anything V2 and another meaning, so only their names give them away.
_LOOKALIKE = re.compile(r"depth_anything_(v2_metric|vit[sbl]14)", re.IGNORECASE)


def load_prior(prior: PriorSource, dtype: torch.dtype = torch.float32, **hub: Any) -> DepthAnythingForDepthEstimation:
    """Load an original `.pth` file, or a folder or Hub id that holds one or a transformers (`-hf`) model.

    `hub` takes `revision`, `token`, `cache_dir` and `local_files_only`.

    Example:
        ```python
        pipe = apdepth.load("mini", prior=apdepth.load_prior("depth_anything_v2_vitg.pth"))
        ```
    """
    model = _read(Repository(prior, **hub), dtype) if isinstance(prior, str | Path) else prior.to(dtype).eval()
    use_original_positions(model)
    return model


def _read(repository: Repository, dtype: torch.dtype) -> DepthAnythingForDepthEstimation:
    location = repository.location
    path = Path(location).expanduser()
    if path.is_file():
        return _read_original(path, dtype)
    if path.suffix.lower() in (".pth", ".pt", ".safetensors") and not path.exists():
        raise FileNotFoundError(f"The prior {location} does not exist. Pass the path of a Depth Anything V2 file.")
    config = repository.read_json("config.json") or {}
    if config.get("model_type") == "depth_anything":
        if "backbone_source" in config and (heads := repository.find(HEAD_FILE)):
            head_config = DepthAnythingConfig.from_pretrained(heads[0].parent)
            return join_backbone(head_config, read_tensors(heads[0]), dtype, **repository.access)
        return repository.load(DepthAnythingForDepthEstimation, dtype=dtype)
    files = repository.find("*.pth")
    if len(files) != 1:
        raise InputError(
            f"The prior {location} holds no Depth Anything config.json and {len(files)} .pth files. "
            "Pass one .pth file, or an id such as depth-anything/Depth-Anything-V2-Small-hf."
        )
    return _read_original(files[0], dtype)


def _read_original(path: Path, dtype: torch.dtype) -> DepthAnythingForDepthEstimation:
    if _LOOKALIKE.match(path.name):
        raise InputError(f"{path} is a metric or a V1 model. Pass depth_anything_v2_vit{{s,b,l,g}}.pth as the prior.")
    return convert_prior(read_tensors(path), f"the prior {path}", dtype=dtype)


def pinned_backbone(config: DepthAnythingConfig, **hub: Any) -> dict[str, torch.Tensor]:
    repo_id, revision = config.backbone_source["repo_id"], config.backbone_source["revision"]
    try:
        file = hf_hub_download(repo_id, "model.safetensors", revision=revision, tqdm_class=download_bar(repo_id), **hub)
    except OSError as error:
        raise FileNotFoundError(
            f"The prior's backbone {repo_id} is not cached, and the Hub did not supply it. Connect once, or fill the "
            f"cache with `hf download {repo_id} model.safetensors --revision {revision}`. Cause: {error}"
        ) from error
    return {f"backbone.{key}": tensor for key, tensor in read_tensors(Path(file)).items()}


def join_backbone(
    config: DepthAnythingConfig, head: dict[str, torch.Tensor], dtype: torch.dtype = torch.float32, **hub: Any
) -> DepthAnythingForDepthEstimation:
    """Put a head on the DINOv2 that `config.backbone_source` pins, and merge any LoRA that comes with the head."""
    tensors = pinned_backbone(config, **hub) | head
    for key in [key for key in tensors if key + LORA_UP in tensors and key + LORA_DOWN in tensors]:
        tensors[key] = tensors[key].addmm(tensors.pop(key + LORA_UP).float(), tensors.pop(key + LORA_DOWN).float())
    return load_whole(
        DepthAnythingForDepthEstimation, "the prior", None, config=config, state_dict=tensors, dtype=dtype
    )
