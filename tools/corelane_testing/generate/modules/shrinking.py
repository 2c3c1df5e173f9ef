"""Shrink a failing example: fewer calls, then smaller shapes, then simpler values.

Hypothesis shrinks what it drew, which for a tensor is a pattern and a seed. That cannot isolate
one element, so this works on the tensors themselves.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch.utils._pytree import tree_leaves

from corelane.runtime.ndarray import to_numpy
from corelane_testing.generate.modules.inputs import InputBuilder
from corelane_testing.generate.modules.tensors import Example, tensors_of, with_tensors
from corelane_testing.generate.modules.variants import Variant, symbol_groups
from corelane_testing.generate.rounding import Verdict, Wrong
from corelane_testing.sources.source import as_arguments
from corelane_testing.validate.calls import Call

_MAX_RUNS = 16
"""A tensor with more elements than this is simplified in runs of several."""


@dataclass
class Shrinker:
    """Holds the smallest example so far, and what is wrong with it."""

    variant: Variant
    builder: InputBuilder
    check: Callable[[Example], Verdict]
    example: Example
    wrong: Wrong
    deadline: float

    def run(self) -> None:
        """Shrink until nothing helps, or until the deadline."""
        self._try(self.example.calls[: self.wrong.call])
        self._repeat(self._fewer_calls)
        # One conversion serves every size, so shrink on that one if the fault shows there.
        self._try(self.example.calls, is_dynamic=True)
        self._repeat(self._smaller_shapes)
        self._simplify_values()
        if self._try(self.example.calls, is_dynamic=self.variant.has_declared_sizes):
            self._repeat(self._smaller_shapes)
        self._repeat(self._fewer_calls)

    def _try(self, calls: Sequence[Call], *, is_dynamic: bool | None = None) -> bool:
        if time.monotonic() > self.deadline:
            return False
        example = Example(calls, self.example.is_dynamic if is_dynamic is None else is_dynamic)
        verdict = self.check(example)
        if not isinstance(verdict, Wrong) or verdict.kind != self.wrong.kind:
            return False
        self.example, self.wrong = replace(example, calls=calls[: verdict.call]), verdict
        return True

    def _repeat(self, candidates: Callable[[], Iterator[Sequence[Call]]]) -> None:
        while any(map(self._try, candidates())):
            pass

    def _fewer_calls(self) -> Iterator[Sequence[Call]]:
        calls = self.example.calls
        for length in _halvings(len(calls) - 1):
            for start in range(0, len(calls) - length + 1, length):
                yield [*calls[:start], *calls[start + length :]]

    def _smaller_shapes(self) -> Iterator[Sequence[Call]]:
        calls, is_dynamic = self.example.calls, self.example.is_dynamic
        for number, call in enumerate(calls):
            # With static shapes, the calls of an entry point must shrink together.
            same = [i for i, other in enumerate(calls) if other.entry_point == call.entry_point]
            changed = [number] if is_dynamic else same
            for sizes in self._smaller_sizes(call) if number == changed[0] else ():
                for from_end in (False, True):
                    cut = {i: self._cut(calls[i], sizes, from_end=from_end) for i in changed}
                    yield [cut.get(i, other) for i, other in enumerate(calls)]

    def _smaller_sizes(self, call: Call) -> Iterator[dict[str, int]]:
        """New sizes for one group of symbols at a time, smallest first."""
        extents = self.variant.extents(call)
        for group in symbol_groups(extents):
            extent = extents[group[0]]
            smallest = max(extent.min, 1) if self.example.is_dynamic else 1
            for removed in _halvings(extent.example - smallest):
                yield dict.fromkeys(group, extent.example - removed)

    def _cut(self, call: Call, sizes: dict[str, int], *, from_end: bool) -> Call:
        """Keep the start, or the end, of each axis that shrinks."""
        resizer, leaves = self.variant.resizer(call), tree_leaves(as_arguments(call.inputs))
        for position, shape in resizer.shapes(sizes).items() if resizer else ():
            x = leaves[position]
            starts = (max(old - new, 0) * from_end for old, new in zip(x.shape, shape, strict=True))
            leaves[position] = x[tuple(slice(i, i + n) for i, n in zip(starts, shape, strict=True))]
        return with_tensors(call, [x for x in leaves if isinstance(x, torch.Tensor)])

    def _simplify_values(self) -> None:
        for number, call in reversed(list(enumerate(self.example.calls))):
            for position, x in enumerate(tensors_of(call)):
                self._simplify_tensor(number, position, x.numel())

    def _simplify_tensor(self, number: int, position: int, size: int) -> None:
        """Simplify the whole tensor, then its halves, and so on down to single elements."""
        pending = [(0, size)]
        # A simpler value may make an earlier call fail, which drops this one.
        while pending and number < len(self.example.calls):
            start, end = pending.pop(0)
            is_divisible = end - start > max(1, size // _MAX_RUNS)
            if not self._simplify_run(number, position, slice(start, end)) and is_divisible:
                pending += [(start, (start + end) // 2), ((start + end) // 2, end)]

    def _simplify_run(self, number: int, position: int, run: slice) -> bool:
        """Simplify some elements. Returns whether they are now all 0 or all 1."""
        calls = self.example.calls
        tensors = tensors_of(calls[number])
        flat = tensors[position].flatten()
        for rank, simpler in enumerate(_simpler_values(flat[run])):
            changed = flat.clone()
            changed[run] = simpler
            x = changed.view(tensors[position].shape)
            if to_numpy(changed).tobytes() == to_numpy(flat).tobytes():
                return rank < 2
            if self.builder.is_allowed(calls[number], position, x):
                call = with_tensors(
                    calls[number], [*tensors[:position], x, *tensors[position + 1 :]]
                )
                if self._try([*calls[:number], call, *calls[number + 1 :]]):
                    return rank < 2
        return False


def _halvings(number: int) -> Iterator[int]:
    while number > 0:
        yield number
        number //= 2


def _simpler_values(x: torch.Tensor) -> Iterator[torch.Tensor]:
    """Replacements for these elements, simplest first."""
    yield from (torch.zeros_like(x), torch.ones_like(x))
    if x.is_complex() or x.dtype == torch.bool or not x.numel():
        return
    wide = x.double()
    sign, largest = wide.sign(), wide.nan_to_num(0, 1e30, 1e30).abs().max().item()
    for size in (1, 2, 10, 100, 1e3, 1e4, 1e6, 1e10, 1e20):
        if size <= largest:
            yield torch.where(wide.abs() >= size, sign * size, wide.round()).to(x.dtype)
    if x.is_floating_point():
        yield from (wide.round(decimals=digits).to(x.dtype) for digits in (0, 1, 2))
