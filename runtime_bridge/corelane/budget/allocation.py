"""Choose a form for each weight, for the least loss at each size: a multiple-choice knapsack."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from corelane.compression.forms import Form
from corelane.compression.recipe import WeightRule

_STEPS = 1 << 15
"""The number of sizes between the smallest choice and the largest."""


@dataclass(frozen=True)
class Option:
    form: Form | None
    size: float
    loss: float
    cost: float
    """What is minimised: the loss, with a penalty for a form that is slower to run."""


@dataclass(frozen=True)
class Allocation:
    chosen: Mapping[str, Option]

    @property
    def size(self) -> float:
        return sum(option.size for option in self.chosen.values())

    @property
    def loss(self) -> float:
        return sum(option.loss for option in self.chosen.values())

    def rules(self) -> list[WeightRule]:
        names = defaultdict(list)
        for name, option in self.chosen.items():
            if option.form:
                names[option.form].append(name)
        return [WeightRule.of(form, names[form]) for form in sorted(names, key=str)]


class Frontier(Sequence[Allocation]):
    """The best allocations, from the smallest to the one that loses nothing."""

    def __init__(self, options: Mapping[str, Sequence[Option]]) -> None:
        self._options = options
        self.uncompressed_size = sum(
            x.size for group in options.values() for x in group if not x.form
        )
        extras = [np.array([x.size for x in group]) for group in options.values()]
        extras = [sizes - sizes.min() for sizes in extras]
        step = max(sum(sizes.max() for sizes in extras) / _STEPS, 1)
        self._extras = [np.rint(sizes / step).astype(int) for sizes in extras]
        # The least cost of the weights so far, by the number of steps that they may take.
        costs = np.zeros(sum(steps.max() for steps in self._extras) + 1)
        self._choices = []
        for group, steps in zip(options.values(), self._extras, strict=True):
            totals = np.full((len(group), len(costs)), np.inf)
            for total, option, taken in zip(totals, group, steps, strict=True):
                total[taken:] = costs[: len(costs) - taken] + option.cost
            self._choices.append(totals.argmin(0).astype(np.uint8))
            costs = totals.min(0)
        self._points = np.flatnonzero(np.diff(costs, prepend=np.inf) < 0).tolist()

    def __len__(self) -> int:
        return len(self._points)

    def __getitem__(self, index: int) -> Allocation:  # type: ignore[override]
        left, chosen = self._points[index], {}
        stages = zip(self._options.items(), self._extras, self._choices, strict=True)
        for (name, group), steps, choices in reversed(list(stages)):
            chosen[name], left = group[choices[left]], left - steps[choices[left]]
        return Allocation(dict(reversed(chosen.items())))
