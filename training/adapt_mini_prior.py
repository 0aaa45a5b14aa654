"""Train mini's prior on, with a LoRA on its backbone. Run it again with the same folder to resume."""

import argparse
from pathlib import Path

import numpy as np
import torch
from accelerate import PartialState
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from apdepth.mono.priors import load_prior, save_head
from apdepth.training.config import read_config
from apdepth.training.mini.optimiser import ResumableMuon, RunConfig
from apdepth.training.mini.prior_head import disparity_loss
from apdepth.training.mini.prior_lora import PriorWithLora, fresh_view
from apdepth.training.mini.skies import plain_sky_view
from apdepth.training.mini.views import Labelled, LabelledImages, Source


class LoraSource(Source):
    plain_sky: bool = False


class LoraConfig(RunConfig):
    sources: list[LoraSource] = Field(min_length=1)
    rank: PositiveInt
    first_block: NonNegativeInt
    draft_steps: int
    sky_margin: NonNegativeFloat = 0
    bfloat16: bool = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--prior", required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    options = parser.parse_args()
    config = read_config(options.config, LoraConfig)
    device = PartialState().device

    torch.manual_seed(config.seed)
    prior = load_prior(options.prior).to(device)
    pools = [LabelledImages(source) for source in config.sources]
    shares = torch.tensor([source.weight for source in config.sources])
    sample = [pool[index][0] for pool in pools for index in range(0, len(pool), len(pool) // 6 + 1)]
    model = PriorWithLora(prior, config.rank, config.first_block, sample)
    optimiser = ResumableMuon(model, config, options.output_dir)

    def draw(rng: np.random.Generator, source: int) -> Labelled:
        pool, plain_sky = pools[source], config.sources[source].plain_sky
        return fresh_view(rng, plain_sky_view(rng, pool) if plain_sky else pool[int(rng.integers(len(pool)))])

    for step in optimiser.steps():
        rng = np.random.default_rng([config.seed, step])
        views = [draw(rng, int(index)) for index in shares.multinomial(config.batch_size, replacement=True)]
        with torch.autocast(device.type, torch.bfloat16, enabled=config.bfloat16):
            pairs = model(views, draft=step < config.draft_steps)
        losses = [disparity_loss(prediction, target, config.sky_margin) for prediction, target in pairs]
        optimiser.update(torch.stack(losses).mean())

    model.finish()
    save_head(prior, options.output_dir)


if __name__ == "__main__":
    main()
