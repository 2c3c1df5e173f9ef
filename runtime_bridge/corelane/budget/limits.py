"""What the user asks of an asset."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, TypeAlias

from corelane.errors import InputError
from corelane.ir.dtypes import Array

Tensors: TypeAlias = Mapping[str, Array]
Metric: TypeAlias = Callable[[Tensors, Tensors, Tensors], float]


class Measure(NamedTuple):
    """A figure of accuracy."""

    name: str
    template: str
    is_higher_better: bool = True

    def keeps(self, value: float, limit: float) -> bool:
        """NaN keeps no limit."""
        return value >= limit if self.is_higher_better else value <= limit

    def show(self, value: float) -> str:
        return self.template.format(value)


PSNR = Measure("PSNR", "{:.1f} dB")
AGREEMENT = Measure("agreement", "{:.2%}")
DIVERGENCE = Measure("divergence", "{:.3g} nats", is_higher_better=False)
SCORE = Measure("score", "{:.5g}")
MEASURES = {measure.name: measure for measure in (PSNR, AGREEMENT, DIVERGENCE, SCORE)}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on an asset's accuracy, on its size, or on both. Accuracy is against the original.

    With a limit on accuracy, the smallest asset that keeps all limits is wanted. With only a size,
    it is the most accurate one. A value out of range, or no limit at all, raises `InputError`.
    """

    min_psnr: float | None = None
    """In decibels, for every output of every call."""

    min_agreement: float | None = None
    """The share of rows, from 0 to 1, whose largest logit must stay the same one."""

    max_divergence: float | None = None
    """The mean KL divergence of the rows of logits, in nats."""

    metric: Metric | None = None
    """A function of one call's outputs, the original's outputs and the inputs, each by name."""

    min_score: float | None = None
    """The mean of `metric` over the calls."""

    max_bytes: int | None = None
    """The size of the asset's files."""

    max_bits: float | None = None
    """The same, in bits for each element of the original's weights."""

    logits: bool = False
    """Whether the outputs are logits. A limit on agreement or divergence implies it."""

    outputs: Sequence[str] = ()
    """The outputs to judge, by default all."""

    def __post_init__(self) -> None:
        ranges = {
            "min_psnr": (0, math.inf),
            "min_agreement": (0, 1),
            "max_divergence": (0, math.inf),
            "min_score": (-math.inf, math.inf),
            "max_bytes": (0, math.inf),
            "max_bits": (0, math.inf),
        }
        given = {name: x for name in ranges if (x := getattr(self, name)) is not None}
        if not given:
            raise InputError(f"a budget needs a limit: one of {', '.join(ranges)}")
        for name, value in given.items():
            low, high = ranges[name]
            if not (
                isinstance(value, Real) and math.isfinite(value) and low < float(value) <= high
            ):
                bounds = f" above {low}" * (low == 0) + f" and at most {high}" * (high == 1)
                raise InputError(f"{name} must be a finite number{bounds}, not {value!r}")
        if self.min_score is not None and self.metric is None:
            raise InputError("min_score needs a metric")
        if isinstance(self.outputs, str):
            object.__setattr__(self, "outputs", [self.outputs])

    @property
    def has_logits(self) -> bool:
        """Whether errors are weighed by the divergence that they cause, and not by their size."""
        return self.logits or self.min_agreement is not None or self.max_divergence is not None


def accuracy_limits(budget: Budget) -> dict[Measure, float]:
    limits = {
        PSNR: budget.min_psnr,
        AGREEMENT: budget.min_agreement,
        DIVERGENCE: budget.max_divergence,
        SCORE: budget.min_score,
    }
    return {measure: limit for measure, limit in limits.items() if limit is not None}


def with_half_the_error(limits: Mapping[Measure, float]) -> dict[Measure, float]:
    """The user's own score has no known scale, so its limit stays."""
    halved = {PSNR: lambda x: x + 3, AGREEMENT: lambda x: (1 + x) / 2, DIVERGENCE: lambda x: x / 2}
    return {measure: halved.get(measure, float)(limit) for measure, limit in limits.items()}


def size_limit(budget: Budget, weight_count: int) -> float | None:
    """In bytes."""
    by_bits = budget.max_bits and budget.max_bits * weight_count / 8
    return min((x for x in (budget.max_bytes, by_bits) if x is not None), default=None)
