"""The settings that every trainer shares. A field with a docstring is also a flag."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import torch
from diffusers.optimization import get_scheduler
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from apdepth.errors import InputError
from apdepth.training.config import Settings

LocalPath = Annotated[Path, AfterValidator(Path.expanduser)]
_OwnName = Literal["exponential", "warmup_stable_decay"]
_DiffusersName = Literal["constant", "constant_with_warmup", "linear", "cosine", "cosine_with_restarts", "polynomial"]
Scheduler = Literal[_OwnName, _DiffusersName]


class RunConfig(Settings):
    FREE_ON_RESUME: ClassVar[frozenset[str]] = frozenset(
        {"output_dir", "max_train_steps", "resume_from_checkpoint", "init_checkpoint", "checkpointing_steps"}
        | {"checkpoints_total_limit", "validation_steps", "mixed_precision", "dataloader_num_workers", "report_to"}
        | {"pretrained_model_name_or_path", "push_to_hub", "hub_model_id", "load_best_model_at_end"}
        | {"gradient_accumulation_steps", "effective_batch_size"}
    )
    """What a resumed run may change. The base is checked by its weights, and the last two by their batch size."""
    MEMORY_ADVICE: ClassVar[str] = "In training, lower --train_batch_size or --crop_size."

    pretrained_model_name_or_path: str | None = None
    output_dir: LocalPath
    """A new folder, which ends as the trained model."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 2024
    """Seeds new weights, the order of the samples and their augmentation."""
    max_train_steps: NonNegativeInt
    """Optimizer updates. 0 only writes the starting weights as a model."""
    train_batch_size: PositiveInt = 1
    """Samples in one micro-batch, on one device."""
    effective_batch_size: PositiveInt | None = None
    """Samples in one update, on any number of devices."""
    gradient_accumulation_steps: PositiveInt | None = None
    """Micro-batches per device in one update. It takes the place of effective_batch_size."""
    optimizer: Literal["adam", "muon"] = "adam"
    """adam, or muon, which trains a small convolutional network from scratch in fewer steps."""
    learning_rate: PositiveFloat | None = None
    """The rate at the end of the warm-up (unset: one that suits the model)."""
    lr_scheduler: Scheduler = "exponential"
    """exponential; warmup_stable_decay, which falls linearly over the last two thirds; or diffusers' constant,
    constant_with_warmup, linear, cosine, cosine_with_restarts and polynomial."""
    lr_warmup_steps: NonNegativeInt = 100
    """Updates over which the rate rises from 0."""
    lr_decay_steps: PositiveInt | None = None
    """The update at which the decay ends (unset: max_train_steps)."""
    lr_final_ratio: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The share of the rate that is left then, under exponential and warmup_stable_decay."""
    lr_halving_steps: tuple[PositiveInt, ...] = ()
    """Updates at which the rate is also halved."""
    max_grad_norm: PositiveFloat | None = None
    """Clips the joint norm of the gradients."""
    mixed_precision: Literal["no", "fp16", "bf16"] | None = None
    """no, fp16 or bf16 (unset: as `accelerate launch` says)."""
    dataloader_num_workers: NonNegativeInt = 0
    """Processes that read samples, per device."""
    checkpointing_steps: PositiveInt = 250
    """Updates between checkpoints. The last update always writes one."""
    checkpoints_total_limit: PositiveInt | None = None
    """How many of the newest checkpoints to keep (unset: all)."""
    resume_from_checkpoint: LocalPath | None = None
    """`latest`, or a checkpoint's folder."""
    init_checkpoint: LocalPath | None = None
    """A checkpoint or a finished run whose weights start a new run."""
    validation_steps: PositiveInt = 4000
    """Updates between validations. The start and the end are always validated."""
    load_best_model_at_end: bool | None = None
    """End with the model that validated best, which may be the starting one (unset: only when adapting a stereo
    model without labels)."""
    report_to: Literal["tensorboard", "wandb", "all", "none"] | None = "tensorboard"
    """tensorboard, wandb, all or none."""
    push_to_hub: bool = False
    """Upload the finished model, without checkpoints or logs. A new repository is private."""
    hub_model_id: str | None = None
    """The repository to upload to (unset: the name of output_dir)."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        for message, applies in self.refusals().items():
            if applies:
                raise InputError(message)
        return self

    def refusals(self) -> dict[str, Any]:
        """Each impossible combination's message, and whether it applies."""
        starts_twice = self.init_checkpoint and self.resume_from_checkpoint
        return {"init_checkpoint starts a new run, so leave it out with resume_from_checkpoint.": starts_twice}

    @property
    def keeps_best(self) -> bool:
        return bool(self.load_best_model_at_end)

    def accumulation_steps(self, processes: int) -> int:
        if self.gradient_accumulation_steps or not self.effective_batch_size:
            return self.gradient_accumulation_steps or 1
        steps, remainder = divmod(self.effective_batch_size, self.train_batch_size * processes)
        if remainder:
            raise InputError(
                f"effective_batch_size {self.effective_batch_size} is not a multiple of train_batch_size "
                f"{self.train_batch_size} on {processes} device(s). Change one, or set gradient_accumulation_steps."
            )
        return steps

    def lr_factor(self, step: int) -> float:
        """The share of the learning rate for the update that follows `step` completed ones."""
        warmup, end = self.lr_warmup_steps, self.lr_decay_steps or self.max_train_steps
        if self.lr_scheduler in get_args(_DiffusersName):
            at_rate_1 = torch.optim.SGD([torch.empty(0)], lr=1)
            lengths = {"num_warmup_steps": warmup, "num_training_steps": max(end, warmup + 1)}
            factor = get_scheduler(self.lr_scheduler, at_rate_1, **lengths).lr_lambdas[0](min(step, end))
        elif step < warmup:
            factor = step / warmup
        elif step >= end:
            factor = self.lr_final_ratio
        elif self.lr_scheduler == "exponential":
            factor = self.lr_final_ratio ** ((step - warmup) / (end - warmup))
        else:
            factor = min(1, max(1.5 * (1 - step / end), self.lr_final_ratio))
        return factor / 2 ** sum(step >= halving for halving in self.lr_halving_steps)

    def kept_on_resume(self, saved: dict[str, Any]) -> dict[str, Any]:
        """`init_checkpoint` cannot be named beside `resume_from_checkpoint`, so it comes from the `saved` settings."""
        start = saved.get("init_checkpoint")
        return {"init_checkpoint": start and Path(start), "resume_from_checkpoint": None}

    def fixed_settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(self.FREE_ON_RESUME))
