"""Reduce a trained mini or large to this project's own weights, in the form of apdepth/weights/mini."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import save_file
from transformers import DepthAnythingForDepthEstimation

from apdepth.backbones import HEAD_FILE, LORA_DOWN, LORA_UP, backbone_tensors
from apdepth.cli.errors import plain_errors
from apdepth.errors import InputError
from apdepth.io.files import atomic_folder, staged_files
from apdepth.mono.checkpoints import save_without_prior
from apdepth.mono.loading import load
from apdepth.pretrained import read_tensors


def head_tensors(prior: DepthAnythingForDepthEstimation) -> dict[str, torch.Tensor]:
    return {key: tensor for key, tensor in prior.state_dict().items() if not key.startswith("backbone.")}


def _backbone_lora(prior: DepthAnythingForDepthEstimation) -> dict[str, torch.Tensor]:
    """What sets the backbone apart from the pinned one, as two factors of `config.backbone_lora_rank` per matrix."""
    with TemporaryDirectory() as scratch:  # Names in files stay as they are when transformers renames its modules.
        prior.save_pretrained(scratch)
        current = read_tensors(Path(scratch, "model.safetensors"))
    rank = getattr(prior.config, "backbone_lora_rank", 0)
    factors: dict[str, torch.Tensor] = {}
    for key, values in backbone_tensors(**prior.config.backbone_source).items():
        if key not in current:  # The prior ends before this block.
            continue
        pinned = torch.from_numpy(values)
        change = current[key].float() - pinned
        if not change.any():
            continue
        up, strengths, down = torch.linalg.svd(change.view(len(change), -1), full_matrices=False)
        rounding = 1e-7 * pinned.norm()  # After a short run, the change is hardly larger.
        if change.ndim != 2 or strengths[rank:].norm() > 1e-3 * strengths.norm() + rounding:
            raise InputError(f"{key} differs from the pinned backbone by more than a LoRA of rank {rank}.")
        roots = strengths[:rank].sqrt()
        factors |= {key + LORA_UP: up[:, :rank] * roots, key + LORA_DOWN: roots[:, None] * down[:rank]}
    return factors


def save_head(prior: DepthAnythingForDepthEstimation, folder: Path) -> None:
    """Save what a float32 prior adds to its pinned backbone, in float16, as a folder that `load_prior` reads."""
    tensors = head_tensors(prior) | _backbone_lora(prior)
    with staged_files(folder, last=HEAD_FILE) as scratch:
        prior.config.save_pretrained(scratch)
        save_file({key: tensor.half().contiguous() for key, tensor in tensors.items()}, scratch / HEAD_FILE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a trained pipeline's folder, or a model's name")
    parser.add_argument("--prior", help="replaces the model's own")
    parser.add_argument("--input_patches", type=int, help="replaces the size at which the prior runs")
    parser.add_argument("--output_dir", type=Path, required=True)
    options = parser.parse_args()

    pipeline = load(options.model, options.prior, device="cpu", tuned=False)
    if not hasattr(pipeline.prior.config, "backbone_source"):
        raise InputError(f"The prior of {options.model} has no pinned backbone, so it cannot be left out.")
    pipeline.prior.config.input_patches = options.input_patches or pipeline.prior.config.input_patches
    with atomic_folder(options.output_dir) as scratch:
        save_head(pipeline.prior, scratch / "prior")
        save_without_prior(pipeline, scratch)


if __name__ == "__main__":
    with plain_errors():
        main()
