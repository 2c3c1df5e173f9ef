"""The interpreter with noise for rounding, to show how far right answers can differ."""

import math
from collections.abc import Callable, Iterator, Sequence

import ml_dtypes
import numpy as np

from corelane.compiler.dataflow import dataflow
from corelane.compiler.interface import Call
from corelane.compiler.plan import Plan, Step, op_by_op
from corelane.compiler.reference_steps import reference_step
from corelane.errors import ExecutionError
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array, DType
from corelane.reference.kernels import KERNELS
from corelane.units.neural_engine.rounding import to_half
from corelane_testing.compare.comparison import is_inexact
from corelane_testing.compare.rules import FP16_UNIT
from corelane_testing.generate.programs import accumulation
from corelane_testing.generate.programs.case import Case
from corelane_testing.generate.rounding import MARGIN, Tensors, coarsest, epsilon, error_of

_EXACT = (
    *(ops.Abs, ops.Round, ops.Relu, ops.Maximum, ops.Minimum, ops.Comparison, ops.Cast),
    *(ops.ReduceMax, ops.ReduceMin, ops.MaxPool, ops.Argmax, ops.Argsort, ops.NonZero),
    *(ops.RealPart, ops.ImaginaryPart, ops.CreateComplex),
)
"""Ops that have one right answer. They get no noise, so a wrong rule for ties is not excused."""

_ROUNDED_ONCE = ops.Add, ops.Sub, ops.Mul
"""Ops that get noise only in the elements that they had to round."""

_TRIALS = (0, False), (0, True), *((1, False), (0.5, False), (1, False), (0.25, True)) * 25
"""For each trial, the share of the ops that get noise, and whether sums and products have float64
accumulators. A unit computes many ops exactly, or better than the interpreter, and noise in all of
them can carry a result far from both its own and the interpreter's."""

_NARROW_FLOATS = dtypes.FLOAT - {dtypes.float64}


def rounding_errors(case: Case, expected: Tensors, unit: str) -> Iterator[Tensors]:
    """For each trial that runs, how far each result is from `expected`."""
    for results in filter(None, _trials(case, unit)):
        yield {key: error_of(results.get(key, x), x) for key, x in expected.items()}


def can_fail_by_rounding(case: Case, unit: str) -> bool:
    """Whether a trial fails, for example because a computed index or size changes."""
    return any(results is None for results in _trials(case, unit))


def _trials(case: Case, unit: str) -> Iterator[Tensors | None]:
    module, graph = case.module, case.graph
    given = {**case.call.given_state, **case.call.inputs}
    names = enumerate(graph.header.result_names)
    keys = [("state" if i < graph.state_count else "output", name) for i, name in names]
    noise = _Noise(unit)

    def plan_keeping(is_kept: Callable[[ops.Invoke], bool]) -> Plan:
        planner = op_by_op(
            lambda op: noise.around(op, reference_step(module, op)), module.constant_value
        )
        block = dataflow(module, case.call.entry_point, is_kept).block
        return Plan(block, planner, module.constant_value)

    # A unit may round only the result of a composite, as the first trial does.
    fused, inlined = plan_keeping(lambda call: True), plan_keeping(lambda call: call.has_effects)
    trials = [(fused, (0.0, False)), *((inlined, trial) for trial in _TRIALS)]
    for plan, (noise.share, noise.is_precise) in trials:
        try:
            with np.errstate(all="ignore"):
                arrays = plan(Call(), *(given[name] for name in graph.header.argument_names))
                results = dict(zip(keys, map(noise.stored, arrays), strict=True))
        except ExecutionError:
            results = None
        yield results


def _error_floor(op: ops.Op, x: Array) -> Array:
    """The magnitude that a function is accurate relative to, however small its result.

    That is 1 for kernels such as `sigmoid`, and more for those that multiply one by `x`.
    """
    limit = 8 if isinstance(op, ops.Gelu | ops.Silu) else 1 / MARGIN
    # Half precision is computed in float32.
    finer = epsilon(dtypes.accumulator(x.dtype)) / epsilon(x.dtype) if is_inexact(x) else 0
    return np.asarray(np.minimum(np.abs(x).astype(np.float64), limit) * finer)


class _Noise:
    def __init__(self, unit: str) -> None:
        self._unit, self._random = unit, np.random.default_rng(0)
        self.share, self.is_precise = 1.0, False

    def around(self, op: ops.Op, step: Step) -> Step:
        """The step with noise in its results, and in its operands, whose terms may cancel."""
        if not op.does_arithmetic:
            return step
        precise_step = accumulation.in_float64(op) or step

        def run(call: Call, *operands: Array) -> Sequence[Array]:
            is_noisy = self._random.random() < self.share
            scale = float(is_noisy and not isinstance(op, _EXACT))
            if isinstance(op, _ROUNDED_ONCE) and operands[0].dtype in _NARROW_FLOATS:
                stored = list(map(self.stored, operands))
                (y,) = map(self.stored, step.run(call, *stored))
                is_exact = y == KERNELS[type(op)](*(x.astype(np.float64) for x in stored))
                is_exact &= np.abs(y) >= ml_dtypes.finfo(y.dtype).smallest_normal
                return [self._either_zero(np.where(is_exact, y, self._perturbed(y, scale)))]
            chosen = precise_step if self.is_precise else step
            results = chosen.run(call, *(self._perturbed(x, scale) for x in operands))
            floor = _error_floor(op, operands[0]) if scale and isinstance(op, ops.Unary) else 0
            if scale and accumulation.kind_of(op) and is_inexact(y := results[0]):
                is_open = accumulation.may_leave_the_range(op, list(map(self.stored, operands)))
                other = self._random.choice(
                    np.array([0, np.inf, -np.inf, np.nan], y.dtype), y.shape
                )
                results = [np.where(is_open, other, y)]
                terms = accumulation.count_terms(op, operands, y)
                drift = math.sqrt(terms) * epsilon(dtypes.accumulator(y.dtype))
                scale = max(scale, drift / epsilon(self._held_as(y)))
            if results[0].dtype in dtypes.COMPLEX:  # Which parts are infinite or NaN is open.
                results = [np.where(~np.isfinite(y) & self._coins(y), 0, y) for y in results]
            return [self._either_zero(self._perturbed(y, scale, floor)) for y in results]

        return Step(run, step.inputs, step.outputs)

    def stored(self, x: Array) -> Array:
        """`x` as the unit holds it."""
        return to_half(x) if self._unit == FP16_UNIT else x

    def _held_as(self, x: Array) -> DType:
        return coarsest([x.dtype], self._unit if x.dtype != dtypes.float64 else "")

    def _perturbed(self, x: Array, scale: float, floor: Array | float = 0) -> Array:
        if not (scale and is_inexact(x)):
            return self.stored(x)
        dtype = self._held_as(x)
        wide = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
        size = np.maximum(np.abs(wide), np.nan_to_num(floor))
        # Equal elements have equal errors, so at times all share one.
        errors = self._random.standard_normal(x.shape if self._random.random() < 0.75 else ())
        noisy = wide + scale * epsilon(dtype) * size * errors
        # Noise alone would seldom hit a whole number, where a power of a negative base is defined.
        is_whole = np.abs(np.rint(wide) - wide) < np.abs(noisy - wide)
        noisy = np.where(is_whole & (self._random.random() < 0.25), np.rint(wide), noisy)
        smallest = np.maximum(float(ml_dtypes.finfo(dtype).smallest_normal), epsilon(dtype) * size)
        is_flushed = (np.abs(wide) < smallest) & self._coins(x)
        noisy = np.where(is_flushed, 0, np.where(np.isfinite(wide) & (size > 0), noisy, wide))
        return self.stored(noisy.astype(x.dtype))

    def _either_zero(self, x: Array) -> Array:
        """The sign of a computed zero is not specified."""
        return np.where((x == 0) & self._coins(x), -x, x) if x.dtype in dtypes.FLOAT else x

    def _coins(self, like: Array) -> Array:
        return np.asarray(self._random.random(like.shape) < 0.5)
