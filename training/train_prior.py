"""Train a prior: a head, and a LoRA on its DINOv2. Run it again with the same folder to resume."""

import argparse
from pathlib import Path

import cv2
import torch

from apdepth.cli.errors import plain_errors
from apdepth.cli.numbers import at_least
from apdepth.hub.devices import resolve_device
from apdepth.losses import disparity_loss
from apdepth.mono.priors import save_head
from apdepth.training.config import read_config
from apdepth.training.mini.optimizer import ResumableMuon
from apdepth.training.prior.batches import Batches
from apdepth.training.prior.model import Trainee, starting_prior
from apdepth.training.prior.recipe import PriorRecipe

STANDARDIZING_VIEWS = 16


def train(recipe: PriorRecipe, output_dir: Path, device: torch.device, workers: int) -> None:
    batches = Batches(recipe)
    torch.manual_seed(recipe.seed)
    sample = (batches[step].images.to(device) for step in range(-(-STANDARDIZING_VIEWS // recipe.batch_size)))
    model = Trainee(starting_prior(recipe).to(device), recipe, sample)
    optimizer = ResumableMuon(model, recipe, output_dir, recipe.rate_of)
    remaining = range(optimizer.completed, recipe.steps)
    loader = torch.utils.data.DataLoader(
        batches, batch_size=None, sampler=remaining, num_workers=workers, pin_memory=device.type == "cuda"
    )

    for _, batch in zip(optimizer.steps(), loader, strict=True):
        images, disparities, exact = (tensor.to(device, non_blocking=True) for tensor in batch)
        optimizer.update(disparity_loss(model(images), disparities, exact).mean())

    save_head(model.finish(), output_dir)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True, help="such as those in training/configs/prior/")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--device", help="default: the fastest")
    parser.add_argument("--dataloader_num_workers", type=at_least(0), help="default: on a GPU, one for each core")
    options = parser.parse_args()
    recipe, device = read_config(options.config, PriorRecipe), resolve_device(options.device)
    workers = options.dataloader_num_workers
    if workers is None:
        workers = 0 if device.type == "cpu" else torch.get_num_threads()

    cv2.setNumThreads(0)  # A forked worker can hang in OpenCV's thread pool.
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for every shape.
    train(recipe, options.output_dir, device, workers)


if __name__ == "__main__":
    with plain_errors():
        main()
