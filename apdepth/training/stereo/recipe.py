"""Everything that one stereo training run is told. A field of `StereoRecipe` with a docstring is also a flag."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from apdepth.errors import InputError
from apdepth.training.run_config import AnyCase, RunConfig, Settings
from apdepth.training.stereo.augundo import AugUndo, Factors, Probability
from apdepth.training.stereo.objectives import Objective


class PairSet(Settings):
    """The arguments of `load_stereo_dataset`, or else of `loader`: your own function, as `module:name`."""

    location: str
    source: str | None = None
    split: str | None = None
    split_list: str | None = None
    only_sources: list[str] | None = None
    disparity_scale: PositiveFloat | None = None
    loader: str | None = None


class TrainingSet(PairSet):
    probability: PositiveFloat | None = None


class ValidationSet(PairSet):
    name: Annotated[str, Field(pattern=r"^[\w.-]+$")] = "validation"


class Augmentation(Settings):
    """Ordinary augmentation, which the loss sees too. Each value is a probability.

    Attributes:
        mirror: Mirror the frames, and swap the cameras unless `exchange_views` is off.
        reverse_time: Swap the frames with the following ones, where the data has them.
        colour: A gamma, a gain and a white balance, shared by the frames.
        mismatch: Give the right view another exposure, and move it up to a pixel off its rows.
        offset: Crop the right view elsewhere, which adds a constant to the disparity.
        paste: Paste a flat object in front of the scene, at any disparity that the model can find.
    """

    mirror: Probability = 0
    exchange_views: bool = True
    reverse_time: Probability = 0
    colour: Probability = 0
    mismatch: Probability = 0
    offset: Probability = 0
    paste: Probability = 0


class StereoRecipe(RunConfig):
    FREE_ON_RESUME: ClassVar[frozenset[str]] = RunConfig.FREE_ON_RESUME | {"trust_remote_code"}

    pretrained_model_name_or_path: str | None = None
    """`mini`, a stereo model's folder or Hub id, or a checkpoint of UnOS or BridgeDepthFlow (unset: new weights)."""
    architecture: dict[str, Any] | None = None
    trust_remote_code: bool = False
    """Run the code that comes with a model of a type that is not installed."""

    train_sets: tuple[TrainingSet, ...] = ()
    validation_sets: tuple[ValidationSet, ...] = ()
    train_data_dir: str | None = None
    """A folder of your left and right images. It replaces the config's train_sets and validation_sets."""
    dataset_name: str | None = None
    """The same, as a Hub id."""
    validation_data_dir: str | None = None
    """A folder of held-out pairs with disparity. It replaces the config's validation_sets."""
    disparity_scale: PositiveFloat | None = None
    """Stored units per pixel in your disparity maps, such as 256 for KITTI's PNGs."""
    only_sources: list[str] | None = None
    """Use only the rows of your data that have one of these sources."""
    checked_samples: NonNegativeInt = 8
    """How many pairs of each set are checked for swapped or unrectified views, and measured for their disparity."""

    crop_size: tuple[PositiveInt, PositiveInt] | None = None
    """Train on random crops of this height and width (unset: on whole frames, at the model's image_size)."""
    zoom: Factors = (1, 1)
    """The range by which crops are enlarged."""
    augmentation: Augmentation = Augmentation()
    augundo: AugUndo | None = None
    """Pass `none` to train without AugUndo."""
    objective: Objective
    anchor_weight: NonNegativeFloat = 0
    """How firmly to hold the starting model's disparity, above all in occlusions. 0 lets it go."""

    optimizer: Annotated[Literal["adam", "muon"], AnyCase] = "adam"
    """adam or muon."""
    lr_schedule: Annotated[Literal["exponential", "linear"], AnyCase] = "exponential"
    """How the rate decays: exponential, or linear over the last two thirds."""
    lr_halving_steps: tuple[PositiveInt, ...] = ()
    """Updates at which the rate is also halved."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        own_data, plain, needs = self.train_data_dir or self.dataset_name, self.augmentation, self.objective.needs
        names = [one.name for one in self.validation_sets]
        refusals = {
            "give train_data_dir or dataset_name, not both.": self.train_data_dir and self.dataset_name,
            "there is no training data. Pass --train_data_dir or --dataset_name.": not (own_data or self.train_sets),
            "disparity_scale and only_sources apply to your own data. In train_sets, each set has its own.": (
                (self.disparity_scale or self.only_sources) and not (own_data or self.validation_data_dir)
            ),
            "give a probability to every one of train_sets, or to none.": (
                len({one.probability is None for one in self.train_sets}) > 1
            ),
            "each of validation_sets needs a name of its own.": len(set(names)) < len(names),
            "zoom and augmentation.offset need crop_size.": (self.zoom != (1, 1) or plain.offset)
            and not self.crop_size,
            "labels are for the first left view, so they exclude mirroring, reverse_time and AugUndo's shift.": (
                needs.labels and (plain.mirror or plain.reverse_time or (self.augundo and self.augundo.moves_pixels))
            ),
            "anchor_weight is for the stereo, depth and depthflow objectives.": self.anchor_weight and needs.views < 2,
            "augmentation.mismatch, offset and paste are for the labels objective.": (
                (plain.mismatch or plain.offset or plain.paste) and not needs.labels
            ),
            "mirroring without exchange_views makes disparity negative, which only a flow network can give.": (
                plain.mirror and not plain.exchange_views and needs.views
            ),
        }
        if message := next((message for message, applies in refusals.items() if applies), None):
            raise InputError(message)
        return self

    @property
    def training_data(self) -> tuple[TrainingSet, ...]:
        if not (location := self.train_data_dir or self.dataset_name):
            return self.train_sets
        return (TrainingSet(location=location, split="train" if self.dataset_name else None, **self._own_options),)

    @property
    def validation_data(self) -> tuple[ValidationSet, ...]:
        if self.validation_data_dir:
            return (ValidationSet(location=self.validation_data_dir, **self._own_options),)
        return () if self.train_data_dir or self.dataset_name else self.validation_sets

    @property
    def _own_options(self) -> dict[str, Any]:
        return {"disparity_scale": self.disparity_scale, "only_sources": self.only_sources}

    def lr_factor(self, step: int) -> float:
        factor = super().lr_factor(step)
        if self.lr_schedule == "linear" and step >= self.lr_warmup_steps:
            remaining = 1 - step / (self.lr_decay_steps or self.max_train_steps)
            factor = min(1, max(1.5 * remaining, self.lr_final_ratio))
        return factor / 2 ** sum(step >= halving for halving in self.lr_halving_steps)
