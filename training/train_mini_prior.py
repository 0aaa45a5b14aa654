"""Train the head of mini's prior on a frozen DINOv2. Run it again with the same folder to resume."""

import argparse
import copy
from pathlib import Path

import torch
from accelerate import PartialState
from pydantic import Field, PositiveInt

from apdepth.mono.priors import save_head
from apdepth.training.config import read_config
from apdepth.training.mini.architecture import new_prior
from apdepth.training.mini.optimiser import ResumableMuon, RunConfig
from apdepth.training.mini.prior_head import HeadOnTokens, disparity_loss
from apdepth.training.mini.views import CachedSource, cache_views


class PriorConfig(RunConfig):
    sources: list[CachedSource] = Field(min_length=1)
    input_patches: PositiveInt
    draft_steps: int
    """The first steps see windows of the views at a coarser scale."""
    bfloat16: bool = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--cache_dir", type=Path, default=Path("output/mini/tokens"))
    options = parser.parse_args()
    config = read_config(options.config, PriorConfig)
    device = PartialState().device

    torch.manual_seed(config.seed)
    prior = new_prior(config.input_patches).to(device)
    encoder = copy.deepcopy(prior).to(torch.bfloat16 if config.bfloat16 else torch.float32)
    pools = [cache_views(source, encoder, options.cache_dir, config.seed) for source in config.sources]
    shares = torch.tensor([source.weight for source in config.sources])
    sample = [view.tokens().flatten(1, 2) for pool in pools for view in pool[:: len(pool) // 20 + 1]]
    head = HeadOnTokens(prior, torch.cat(sample, 1)).to(device)
    optimiser = ResumableMuon(head, config, options.output_dir)

    for step in optimiser.steps():
        drawn = [pools[index] for index in shares.multinomial(config.batch_size, replacement=True)]
        views = [pool[torch.randint(len(pool), ())] for pool in drawn]
        with torch.autocast(device.type, torch.bfloat16, enabled=config.bfloat16):
            pairs = head(views, draft=step < config.draft_steps)
        optimiser.update(torch.stack([disparity_loss(*pair) for pair in pairs]).mean())

    head.finish()
    save_head(prior, options.output_dir)


if __name__ == "__main__":
    main()
