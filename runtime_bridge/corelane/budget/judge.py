"""Measure a program's outputs against the original's."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from statistics import median

import numpy as np

from corelane.budget.limits import (
    AGREEMENT,
    DIVERGENCE,
    MEASURES,
    PSNR,
    SCORE,
    Budget,
    Measure,
    Tensors,
)
from corelane.budget.split import Part
from corelane.compression.compressor import Progress, tracked
from corelane.compression.samples import run_samples
from corelane.errors import ExecutionError, InputError, first_line
from corelane.ir import dtypes
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.metrics.logits import divergences, same_choices
from corelane.metrics.signal_to_noise import HIGHEST_SENTINEL, psnr
from corelane.runtime import AIModel
from corelane.units import load_unit

REFERENCE_UNIT = "cpu"

_DEVIATIONS = 3


@dataclass(frozen=True)
class Score:
    figures: dict[str, float]
    """By the name of the measure."""

    loss: float
    """As `smooth_loss`."""

    worst_output: str = ""
    """The one that has the PSNR."""

    fault: str = ""
    """What makes the results unusable whatever the budget is, if anything does."""

    likely_worst_psnr: float = math.inf
    """What the spread over these calls suggests for the worst of many others."""

    def is_safely_within(self, limits: Mapping[Measure, float]) -> bool:
        return not self.shortfalls(limits) and self.likely_worst_psnr >= limits.get(PSNR, -math.inf)

    def shortfalls(self, limits: Mapping[Measure, float]) -> list[str]:
        if self.fault:
            return [self.fault]
        return [
            f"{self._show(measure)}, where the limit is {measure.show(limit)}"
            for measure, limit in limits.items()
            if not measure.keeps(self.figures[measure.name], limit)
        ]

    def _show(self, measure: Measure) -> str:
        of = f" for {self.worst_output!r}" if measure is PSNR else ""
        return f"{measure.name} {measure.show(self.figures[measure.name])}{of}"

    def __str__(self) -> str:
        return self.fault or ", ".join(self._show(MEASURES[name]) for name in self.figures)


def smooth_loss(budget: Budget, actual: Iterable[Tensors], expected: Iterable[Tensors]) -> float:
    """An error that is about the sum of those of its causes.

    It is the mean divergence for logits, and otherwise the mean square of the error over the peak.
    """
    pairs = zip(actual, expected, strict=True)
    return _mean([_losses(budget, x, y) for pair in pairs for _, x, y in _judged(budget, *pair)])


def _mean(parts: Sequence[Sequence[float] | Array]) -> float:
    return float(values.mean()) if (values := np.concatenate([[], *parts])).size else 0.0


def _judged(budget: Budget, got: Tensors, wanted: Tensors) -> Iterator[tuple[str, Array, Array]]:
    names = (name for name in wanted if name in budget.outputs or not budget.outputs)
    return ((name, got[name], wanted[name]) for name in names if wanted[name].size)


def _losses(budget: Budget, actual: Array, expected: Array) -> Sequence[float] | Array:
    """One for each row of logits, or else one for the whole tensor."""
    if actual.shape != expected.shape:
        return [1.0]
    if budget.has_logits:
        is_float = expected.dtype in dtypes.FLOAT
        return divergences(actual, expected) if is_float else np.ravel(actual != expected)
    x, y = (v.astype(np.result_type(v.dtype, np.float32)) for v in (actual, expected))
    counts = np.isfinite(y) & (y.real > HIGHEST_SENTINEL)
    with np.errstate(all="ignore"):
        errors = np.abs(x[counts] - y[counts]) / (np.abs(y[counts]).max(initial=0) or 1)
        loss = float(np.square(errors).sum() / max(errors.size, 1))
    return [math.inf if math.isnan(loss) else loss]


class Judge:
    """Holds some calls and the original's outputs for them."""

    def __init__(
        self, name: str, original: Module, part: Part, budget: Budget, progress: Progress | None
    ) -> None:
        self.name, self.part = name, part
        self._original, self._budget, self._progress = original, budget, progress

    @cached_property
    def _expected(self) -> list[Tensors]:
        expected = list(self._outputs(self._original, REFERENCE_UNIT, "Running the original"))
        judged = (y for outputs in expected for _, _, y in _judged(self._budget, outputs, outputs))
        if not any(np.isfinite(y).any() for y in judged):
            raise InputError("there is nothing to judge: the calls give no finite output")
        return expected

    def _outputs(self, module: Module, unit: str, stage: str) -> Iterator[Tensors]:
        model = AIModel(module, load_unit(unit), None)
        try:
            outputs = run_samples(model, tracked(self.part.samples, stage, self._progress))
            yield from compress(outputs, self.part.is_judged)
        finally:
            model.close()

    def score(self, module: Module, unit: str, stage: str) -> Score:
        samples = compress(self.part.samples, self.part.is_judged)
        tally, expected = _Tally(self._budget), self._expected
        try:
            for got, wanted, sample in zip(
                self._outputs(module, unit, stage), expected, samples, strict=True
            ):
                tally.add(got, wanted, sample.inputs)
        except ExecutionError as error:
            return Score({}, math.inf, fault=first_line(error))
        return tally.score()


class _Tally:
    def __init__(self, budget: Budget) -> None:
        self._budget, self._fault = budget, ""
        self._psnrs: list[tuple[float, str]] = []
        self._losses: list[Sequence[float] | Array] = []
        self._rows: dict[Measure, list[Sequence[float] | Array]] = {}

    def add(self, got: Tensors, wanted: Tensors, inputs: Tensors) -> None:
        budget = self._budget
        for name, y in wanted.items():
            if got[name].shape == y.shape and (np.isfinite(y) & ~np.isfinite(got[name])).any():
                self._fault = self._fault or f"the output {name!r} gets inf or NaN"
        for name, x, y in _judged(budget, got, wanted):
            if budget.min_psnr is not None or not budget.has_logits:
                self._psnrs.append((psnr(x, y), name))
            if budget.has_logits and x.shape != y.shape:
                self._fault = self._fault or f"the output {name!r} gets another shape"
            elif budget.has_logits:
                self._rows.setdefault(AGREEMENT, []).append(same_choices(x, y))
            self._losses.append(_losses(budget, x, y))
        if budget.metric:
            self._rows.setdefault(SCORE, []).append([_own_score(budget, got, wanted, inputs)])

    def score(self) -> Score:
        decibels, worst = min(self._psnrs, default=(None, ""))
        figures = {} if decibels is None else {PSNR.name: decibels}
        figures |= {measure.name: _mean(rows) for measure, rows in self._rows.items()}
        loss = _mean(self._losses)
        figures |= {DIVERGENCE.name: loss} if self._budget.has_logits else {}
        return Score(figures, loss, worst, self._fault, self._likely_worst_psnr())

    def _likely_worst_psnr(self) -> float:
        by_output: dict[str, list[float]] = defaultdict(list)
        for decibels, name in self._psnrs:
            by_output[name] += [decibels] * math.isfinite(decibels)
        groups = (group for group in by_output.values() if len(group) > 1)
        return min(map(_likely_lowest, groups), default=math.inf)


def _likely_lowest(values: Sequence[float]) -> float:
    """The deviation is of the lower half, so that a nearly exact call does not widen it."""
    middle = median(values)
    variance = 2 * sum((x - middle) ** 2 for x in values if x < middle) / (len(values) - 1)
    return middle - _DEVIATIONS * math.sqrt(variance)


def _own_score(budget: Budget, got: Tensors, wanted: Tensors, inputs: Tensors) -> float:
    assert budget.metric
    try:
        # Copies, as the function may change them.
        return float(
            budget.metric(*({k: x.copy() for k, x in d.items()} for d in (got, wanted, inputs)))
        )
    except Exception as error:
        raise InputError(f"the metric failed: {first_line(error)}") from error
