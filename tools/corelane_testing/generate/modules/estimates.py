"""Estimates of how far from PyTorch's results rounding alone can take a right answer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import torch

from corelane.ir.dtypes import Array, DType
from corelane_testing.compare.comparison import is_inexact
from corelane_testing.generate.modules.float64_run import InFloat64
from corelane_testing.generate.modules.tensors import map_tensors
from corelane_testing.generate.rounding import MARGIN, Tensors, distance, epsilon, results_of
from corelane_testing.recording.recording import RecordedCall
from corelane_testing.validate.calls import Call

_FAINT = 1e-3
"""The noise of a trial's baseline, as a fraction of the trial's own."""

_TRIALS = 12


@dataclass(frozen=True)
class Estimates:
    """For the last of some calls. Each estimate has an error for every element of every result."""

    calls: Sequence[Call]
    expected: Sequence[RecordedCall]
    coarsest: torch.dtype
    record: Callable[[Sequence[Call]], Sequence[RecordedCall] | None]
    """Runs the model in its own dtypes."""

    in_float64: Callable[[Sequence[Call], InFloat64], Tensors | None]

    def from_every_op(self, actual: Tensors, own: Tensors, dtype: DType) -> Iterator[Tensors]:
        """For a unit that computes in `dtype`, cheapest first. `own` is PyTorch's own error."""
        floor, wanted = _negligible(self.expected, dtype), results_of(self.expected[-1])
        yield {key: x + floor * is_inexact(wanted[key]) for key, x in own.items()}
        if avoidable := self._nans_from_infinities():
            yield {key: np.where(x, np.inf, -1) for key, x in avoidable.items()}
        # A trial is compared with a fainter one, and not with the exact run. At a tie or a jump,
        # both are on the same side, so a wrong rule for ties is not excused.
        noise = max(epsilon(dtype), 1e-12)
        for seed in range(_TRIALS):
            modes = (InFloat64(self.coarsest, size, seed) for size in (noise, noise * _FAINT))
            loud, faint = (self.in_float64(self.calls, mode) for mode in modes)
            if loud and faint:
                yield {key: distance(x, faint[key]) for key, x in loud.items()}
                yield {key: _at_a_pole(x, actual[key], loud[key]) for key, x in wanted.items()}

    def from_inputs(self) -> Iterator[Tensors]:
        """For a model that does not run in float64: the effect of rounding its inputs otherwise."""
        wanted = results_of(self.expected[-1])
        for seed in range(_TRIALS):
            mode = InFloat64(self.coarsest, torch.finfo(self.coarsest).eps, seed)
            if trial := self._with_inputs(mode.rounded_again):
                yield {key: distance(x, wanted[key]) for key, x in trial.items()}

    def _with_inputs(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Tensors | None:
        recorded = self.record([map_tensors(call, change) for call in self.calls]) or []
        return results_of(recorded[-1]) if len(recorded) == len(self.calls) else None

    def _nans_from_infinities(self) -> Tensors | None:
        """Where PyTorch's formula has `inf - inf` or `0 * inf`, which another may avoid.

        Those are the results that stay NaN when the NaNs in the inputs are replaced.
        """
        states = list(filter(is_inexact, self.expected[0].given_state.values()))
        has_infinity = any(np.isinf(x).any() for x in (*_float_inputs(self.expected), *states))
        if not has_infinity or any(np.isnan(x).any() for x in states):
            return None
        if not (without := self._with_inputs(lambda x: x.where(x == x, torch.ones_like(x)))):
            return None
        return {
            key: (x != x) & (without[key].shape == x.shape and without[key] != without[key])
            for key, x in results_of(self.expected[-1]).items()
        }


def _at_a_pole(expected: Array, actual: Array, trial: Array) -> Array:
    """An infinite error where rounding decides whether a result is NaN, as in `rsqrt(x - y)`."""
    is_open = expected.shape == actual.shape == trial.shape and np.where(
        np.isnan(expected),
        ~np.isnan(trial),
        np.isinf(expected) & np.isnan(actual) & np.isnan(trial),
    )
    return np.where(is_open, np.inf, np.full(expected.shape, -1))


def _float_inputs(calls: Sequence[RecordedCall]) -> list[Array]:
    return [x for call in calls for x in call.inputs.values() if is_inexact(x)]


def _negligible(calls: Sequence[RecordedCall], dtype: DType) -> float:
    """An error that is too small to count, whatever the size of the result.

    Kernels such as `sigmoid` are accurate relative to 1, and hardware may flush subnormals. Small
    inputs lower the limit, so that `log(1 + x)` does not pass for `log1p(x)`.
    """
    floats = _float_inputs(calls)
    largest = max((np.abs(x[np.isfinite(x)]).max(initial=0) for x in floats), default=0)
    rounding = epsilon(dtype) * min(float(largest), 1) / MARGIN
    return max(rounding, float(ml_dtypes.finfo(dtype).smallest_normal))
