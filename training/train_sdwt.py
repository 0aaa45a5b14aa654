"""Train or fine-tune ApDepth. Every recipe is a file in training/configs/; see docs/training.md."""

from functools import partial
from itertools import islice
from pathlib import Path

import torch

from apdepth.cli.errors import plain_errors
from apdepth.training.flags import parse_flags
from apdepth.training.mono.batches import BatchMaker
from apdepth.training.mono.datasets import open_data
from apdepth.training.mono.export import Exporter
from apdepth.training.mono.model import TrainableModel
from apdepth.training.mono.objective import objective
from apdepth.training.mono.parts import parts_to_train
from apdepth.training.mono.prior import TrainablePrior, prior_loss
from apdepth.training.mono.recipe import PIXEL_TERMS, Recipe
from apdepth.training.mono.starting import starting_pipeline
from apdepth.training.mono.validation import Scores, validate
from apdepth.training.mono.views import Samples
from apdepth.training.muon import ConvMuon
from apdepth.training.run import Run

DEFAULT_CONFIG = Path(__file__).parent / "configs" / "sdwt_fft.yaml"


def train(run: Run[Recipe]) -> None:
    recipe, accelerator = run.config, run.accelerator
    data = open_data(recipe)

    pipeline = starting_pipeline(recipe, run.checkpoint).to(accelerator.device)
    parts = parts_to_train(pipeline, recipe, data.sharp_labels)
    torch.manual_seed(recipe.seed)
    model = TrainableModel(pipeline, recipe, parts).to(accelerator.device)
    if run.checkpoint:
        model.restore_adapter(run.checkpoint)
    make_batches = BatchMaker(pipeline, recipe, accelerator.mixed_precision)
    exporter = Exporter(pipeline, recipe, data, parts)

    trained: dict[str, TrainableModel | TrainablePrior] = {"unet": model} if parts.unet else {}
    if parts.prior:
        trained["prior"] = TrainablePrior(pipeline, recipe)
    groups = [group for network in trained.values() for group in network.parameter_groups()]
    optimizer = ConvMuon(groups) if recipe.optimizer == "muon" else torch.optim.Adam(groups, fused=True)
    parallel = {name: accelerator.prepare(network) for name, network in trained.items()}
    optimizer = accelerator.prepare(optimizer)
    run.begin(optimizer, {"the data's digest": data.fingerprint})
    run.reporter.say(f"{data.summary}\nThis run trains {parts}.")

    mixture = run.mixture([len(rows) for rows in data.training], data.probabilities)
    samples = Samples(data.training, recipe, pipeline.config.default_processing_resolution)
    workers = recipe.dataloader_num_workers
    micro_batches = iter(
        torch.utils.data.DataLoader(samples, batch_sampler=mixture, collate_fn=list, num_workers=workers)
    )

    def run_validation() -> Scores:
        scores, pictures = validate(pipeline, data.validation, accelerator)
        if scores:
            run.reporter.validation(run.step, scores, pictures)
        return scores

    scores = run_validation() if run.step in (0, recipe.max_train_steps) else {}

    for step in run.steps():
        weights = recipe.weights_at(step) if parts.unet else {}
        model.train_decoder(recipe.trains_decoder_at(step))
        for drawn in islice(micro_batches, run.accumulation_steps):
            terms, prior_maps = {}, []
            with accelerator.accumulate(*parallel.values()):
                if parts.prior:
                    disparities, prior_maps = parallel["prior"](drawn)
                    terms["prior_loss"] = prior_loss(disparities, drawn, data.sharp_labels)
                    accelerator.backward(terms["prior_loss"])
                if parts.unet:
                    batches = make_batches(drawn, prior_maps)
                    decode, align = bool(PIXEL_TERMS & weights.keys()), "alignment_loss" in weights
                    terms |= objective(parallel["unet"](batches, decode, align), batches, weights, recipe.sdwt)
                    accelerator.backward(terms["loss"])
            terms["loss"] = torch.stack([terms[name] for name in ("loss", "prior_loss") if name in terms]).sum()
            run.record(terms, skipped_samples=sum(sample.skipped for sample in drawn))
        run.clip_gradients()
        optimizer.step()
        optimizer.zero_grad()

        epoch = (step + 1) * run.batches_per_step / mixture.batches_per_epoch
        run.finish_step({"epoch": epoch} | {f"{name}_weight": weight for name, weight in weights.items()})
        # Validation comes first, so that a run which is killed during it repeats it.
        if data.validation and run.is_due(recipe.validation_steps):
            scores = run_validation()
            error = next(iter(scores.values()))["abs_rel"]
            run.keep_if_best(error, partial(exporter.write, step=run.step, scores=scores))
        if run.is_due(recipe.checkpointing_steps):
            run.save_checkpoint(model.save_weights)

    if accelerator.is_main_process:
        exporter.write(recipe.output_dir, run.step, scores)
        if recipe.push_to_hub:
            run.reporter.say(f"Uploaded to {exporter.push(run.repo_id)}")


def main(arguments: list[str] | None = None) -> None:
    run = Run(parse_flags(Recipe, DEFAULT_CONFIG, __doc__, arguments))
    train(run)
    run.end()


if __name__ == "__main__":
    with plain_errors():
        main()
