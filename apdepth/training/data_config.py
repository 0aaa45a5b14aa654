"""The settings that name a run's data, for the monocular and the stereo trainer alike."""

from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import Field, PositiveFloat, PositiveInt, TypeAdapter

from apdepth.training.config import Settings
from apdepth.training.run_config import RunConfig


class DatasetConfig(Settings):
    """The arguments that `load_depth_dataset` and `load_stereo_dataset` share."""

    location: str
    source: str | None = None
    split: str | None = None
    split_list: str | None = None
    only_sources: list[str] | None = None


class ForTraining(DatasetConfig):
    probability: PositiveFloat | None = None


class ForValidation(DatasetConfig):
    name: Annotated[str, Field(pattern=r"^[\w.-]+$")] = "validation"
    max_samples: PositiveInt | None = None


Training = TypeVar("Training", bound=ForTraining)
HeldOut = TypeVar("HeldOut", bound=ForValidation)


class DataConfig(RunConfig, Generic[Training, HeldOut]):
    FOR_ALL_OWN_DATA: ClassVar[tuple[str, ...]]
    FOR_OWN_TRAINING_DATA: ClassVar[tuple[str, ...]] = ()
    """The keys that pass on to the sets which the flags name."""

    train_sets: tuple[Training, ...] = ()
    validation_sets: tuple[HeldOut, ...] = ()
    train_data_dir: str | None = None
    """A folder of your own data. It replaces the config's train_sets and validation_sets."""
    dataset_name: str | None = None
    """The same, as a Hub id."""
    train_split: str | None = None
    """The split of that data to train on (unset: a folder whole, or the `train` split of a Hub id)."""
    validation_split: str | None = None
    """The split of that data, or of validation_data_dir, to validate on."""
    validation_data_dir: str | None = None
    """A folder of held-out data. It replaces the config's validation_sets."""
    only_sources: list[str] | None = None
    """Use only the rows of your data that have one of these sources."""

    def refusals(self) -> dict[str, Any]:
        own_data, names = self.train_data_dir or self.dataset_name, [one.name for one in self.validation_sets]
        needing_own_data = ["train_split", *self.FOR_OWN_TRAINING_DATA]
        if not self.validation_data_dir:
            needing_own_data += ["validation_split", *self.FOR_ALL_OWN_DATA]
        stray = [name for name in needing_own_data if getattr(self, name) is not None]
        return super().refusals() | {
            "give train_data_dir or dataset_name, not both.": self.train_data_dir and self.dataset_name,
            "there is no training data. Pass --train_data_dir or --dataset_name.": not (own_data or self.train_sets),
            f"{' and '.join(stray)} would have no effect without train_data_dir or dataset_name. In train_sets and "
            "validation_sets, each set has its own.": stray and not own_data,
            "give a probability to every one of train_sets, or to none.": (
                len({one.probability is None for one in self.train_sets}) > 1
            ),
            "each of validation_sets needs a name of its own.": len(set(names)) < len(names),
        }

    @property
    def training_data(self) -> tuple[Training, ...]:
        if not (location := self.train_data_dir or self.dataset_name):
            return self.train_sets
        split = self.train_split or ("train" if self.dataset_name else None)
        return self._own_set("train_sets", location, split, *self.FOR_OWN_TRAINING_DATA)

    @property
    def validation_data(self) -> tuple[HeldOut, ...]:
        own_data = self.train_data_dir or self.dataset_name
        if location := self.validation_data_dir or (own_data if self.validation_split else None):
            return self._own_set("validation_sets", location, self.validation_split)
        return () if own_data else self.validation_sets

    def _own_set(self, field: str, location: str, split: str | None, *more_keys: str) -> Any:
        settings = self.model_dump(include={*self.FOR_ALL_OWN_DATA, *more_keys})
        sets: Any = type(self).model_fields[field].annotation
        return TypeAdapter(sets).validate_python([{"location": location, "split": split, **settings}])
