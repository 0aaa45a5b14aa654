"""An `evaluate` module would store every pixel in Arrow until `compute`. These score each image as it is added and
store one short row for it, so memory does not grow with the pixels."""

import inspect
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import Any, ClassVar

import datasets
import evaluate

from apdepth.errors import InputError
from apdepth.evaluation.averages import mean_scores

Scorer = Callable[..., dict[str, float] | None]
_LOADER_ARGUMENTS = {*inspect.signature(evaluate.EvaluationModule.__init__).parameters, "hash"}
_END = object()


class PerImageMetric(evaluate.Metric, ABC):
    metric_names: ClassVar[tuple[str, ...]]
    per_image_inputs: ClassVar[tuple[str, ...]]
    citation_text: ClassVar[str]

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**{name: value for name, value in arguments.items() if name in _LOADER_ARGUMENTS})
        self._options = {name: value for name, value in arguments.items() if name not in _LOADER_ARGUMENTS}
        self._score = self._scorer(**self._options)
        self._has_images = False

    @staticmethod
    @abstractmethod  # So that `evaluate.load` passes over this class.
    def _scorer(*_: Any, **options: Any) -> Scorer:
        """A function of one image's prediction, reference and `per_image_inputs`."""

    def _info(self) -> evaluate.MetricInfo:
        description, _, inputs = inspect.cleandoc(type(self).__doc__ or "").partition("\n\n")
        # What is stored for an image: its scores, with NaN for those unknown, and whether it had a valid pixel.
        features = {"predictions": datasets.List(datasets.Value("float64")), "references": datasets.Value("bool")}
        return evaluate.MetricInfo(
            description, self.citation_text, features=datasets.Features(features), inputs_description=inputs
        )

    def _feature_names(self) -> list[str]:
        """`evaluate.combine` demands every input named here, and drops all others. So name those that it was given."""
        caller = sys._getframe(1).f_locals
        given = caller["kwargs"] if isinstance(caller.get("self"), evaluate.CombinedEvaluations) else ()
        return super()._feature_names() + [name for name in given if _plural(name) in self.per_image_inputs]

    def _add_images(self, score: Scorer, predictions: Any, references: Any, inputs: dict[str, Any]) -> None:
        if unknown := inputs.keys() - set(self.per_image_inputs):
            raise TypeError(f"unknown input {', '.join(unknown)}. Give options to load() or compute().")
        if predictions is None or references is None:
            raise InputError("both predictions and references are needed")
        given = {name: inputs[name] for name in self.per_image_inputs if inputs.get(name) is not None}
        rows = []
        for index, (prediction, reference, *others) in enumerate(_in_step(predictions, references, *given.values())):
            try:
                rows.append(score(prediction, reference, **dict(zip(given, others, strict=True))))
            except ValueError as error:
                raise InputError(f"image {index}: {error}") from error
        if rows:
            stored = [[(scores or {}).get(name, math.nan) for name in self.metric_names] for scores in rows]
            super().add_batch(predictions=stored, references=[scores is not None for scores in rows])
            self._has_images = True

    def add_batch(self, *, predictions: Any = None, references: Any = None, **inputs: Any) -> None:
        """Score these images now. Each input is a stacked array or tensor, a list of any sizes, or a generator."""
        self._add_images(self._score, predictions, references, inputs)

    def add(self, **inputs: Any) -> None:
        """Score one image now: `add(prediction=..., reference=..., mask=...)`."""
        self.add_batch(**{_plural(name): [value] for name, value in inputs.items()})

    def compute(self, *, predictions: Any = None, references: Any = None, **arguments: Any) -> dict[str, Any] | None:
        """Average over these images and all those added since the last call."""
        inputs = {name: arguments.pop(name, None) for name in self.per_image_inputs}
        if arguments and self._has_images:
            raise InputError(f"images were already scored, so give {', '.join(arguments)} to load() instead")
        if any(value is not None for value in (predictions, references, *inputs.values())):
            self._add_images(self._scorer(**self._options | arguments), predictions, references, inputs)
        if not self._has_images:  # A row that counts for nothing, since every process has to write one.
            super().add_batch(predictions=[[]], references=[False])
        self._has_images = False
        return super().compute()

    def _compute(self, predictions: list[list[float]], references: list[bool]) -> dict[str, Any]:
        per_image = [
            {name: value for name, value in zip(self.metric_names, row, strict=True) if not math.isnan(value)}
            for row, is_scored in zip(predictions, references, strict=True)
            if is_scored
        ]
        means = mean_scores(per_image)
        counts = {"num_images": len(per_image), "num_skipped": sum(map(bool, predictions)) - len(per_image)}
        return {name: means.get(name) for name in self.metric_names} | counts


def _plural(name: str) -> str:
    return f"{name.removesuffix('s')}s"


def _in_step(*batches: Iterable[Any]) -> Iterable[tuple[Any, ...]]:
    for count, items in enumerate(zip_longest(*batches, fillvalue=_END)):
        if any(item is _END for item in items):
            raise InputError(f"the inputs differ in length: one of them ends after {count} image(s)")
        yield items
