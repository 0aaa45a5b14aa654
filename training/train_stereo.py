"""Train a stereo model, or adapt one to your rig without labels. See docs/stereo-training.md."""

from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from transformers.utils import logging

from apdepth.cli.errors import plain_errors
from apdepth.stereo.publishing import export_model, publish_model
from apdepth.training.flags import parse_flags
from apdepth.training.muon import ConvMuon
from apdepth.training.run import Run
from apdepth.training.stereo.anchoring import Anchor
from apdepth.training.stereo.card import training_card
from apdepth.training.stereo.datasets import open_data
from apdepth.training.stereo.predictions import Predictor
from apdepth.training.stereo.recipe import StereoRecipe
from apdepth.training.stereo.samples import Samples
from apdepth.training.stereo.starting import starting_model
from apdepth.training.stereo.validation import Scores, validate

DEFAULT_CONFIG = Path(__file__).parent / "configs" / "stereo" / "adapt.yaml"
OPTIMIZERS = {"adam": torch.optim.Adam, "muon": ConvMuon}


def train(run: Run[StereoRecipe]) -> None:
    recipe, accelerator = run.config, run.accelerator
    model, new_parts = starting_model(recipe, run.checkpoint)
    data = open_data(recipe, model.config)
    samples, needs = Samples(data.training, recipe, model.config), recipe.objective.needs
    anchor = Anchor(recipe, accelerator) if recipe.anchor_weight else None

    model.to(accelerator.device).train()
    optimizer = OPTIMIZERS[recipe.optimizer](model.named_parameters(), lr=recipe.learning_rate)
    predictor, optimizer = accelerator.prepare(Predictor(model, needs), optimizer)
    run.begin(
        optimizer, {"the list of samples": data.fingerprint} | ({"the anchor": anchor.fingerprint} if anchor else {})
    )
    sizes = [len(pairs.rows) for pairs in data.training]
    run.reporter.say(f"{' + '.join(map(str, sizes))} pairs. New weights in: {', '.join(sorted(new_parts)) or 'none'}.")

    mixture = run.mixture(sizes, [pairs.probability for pairs in data.training])
    loader = torch.utils.data.DataLoader(samples, batch_sampler=mixture, num_workers=recipe.dataloader_num_workers)
    micro_batches = enumerate(loader)
    generator = torch.Generator(accelerator.device)

    def run_validation() -> Scores:
        scores, pictures = validate(model, data.validation, accelerator)
        if scores:
            run.reporter.validation(run.step, scores, pictures)
        return scores

    def export(folder: Path, scores: Scores) -> None:
        export_model(model, folder, training_card(model, recipe, run.step, scores))

    scores = run_validation() if run.step in (0, recipe.max_train_steps) else {}

    for step in run.steps():
        for count, batch in islice(micro_batches, run.accumulation_steps):
            batch = {name: tensor.to(accelerator.device, non_blocking=True) for name, tensor in batch.items()}
            frames, geometry = {name: batch[name] for name in needs.frames}, None
            if recipe.augundo:
                # Seeded by the micro-batch's place in the run, so that neither resuming nor sharing changes a draw.
                place = [recipe.seed, mixture.first + count * mixture.stride]
                generator.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
                frames, geometry = recipe.augundo(frames, generator)
            batch["scored"] = geometry.scored(batch["left"]) if geometry else torch.ones_like(batch["left"][:, :1])
            with accelerator.accumulate(predictor):
                predicted = predictor(frames, geometry)
                predicted = predicted.undone(geometry) if geometry else predicted
                terms = recipe.objective(predicted, batch, model.config)
                terms = anchor.added_to(terms, predicted, batch) if anchor else terms
                accelerator.backward(terms["loss"])
            run.record(terms)
        run.clip_gradients()
        optimizer.step()
        optimizer.zero_grad()

        run.finish_step({"epoch": (step + 1) * run.batches_per_step / mixture.batches_per_epoch})
        if data.validation and run.is_due(recipe.validation_steps):
            scores = run_validation()
            run.keep_if_best(next(iter(scores.values()))["d1_all"], partial(export, scores=scores))
        if run.is_due(recipe.checkpointing_steps):
            run.save_checkpoint(model.save_pretrained)

    if accelerator.is_main_process:
        export(recipe.output_dir, scores)
        if recipe.push_to_hub:
            run.reporter.say(f"Uploaded to {publish_model(recipe.output_dir, run.repo_id)}")


def main(arguments: list[str] | None = None) -> None:
    logging.disable_progress_bar()
    run = Run(parse_flags(StereoRecipe, DEFAULT_CONFIG, __doc__, arguments))
    train(run)
    run.end()


if __name__ == "__main__":
    with plain_errors():
        main()
