"""The interpreter with noise for rounding, to show how far right answers can differ."""

from collections.abc import Iterator, Sequence

import ml_dtypes
import numpy as np

from corelane.compiler.dataflow import dataflow
from corelane.compiler.interface import Call
from corelane.compiler.plan import Plan, Step, op_by_op
from corelane.compiler.reference_steps import reference_step
from corelane.errors import ExecutionError
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.reference.kernels import KERNELS
from corelane.units.neural_engine.rounding import to_half
from corelane_testing.compare.comparison import is_inexact
from corelane_testing.compare.rules import FP16_UNIT
from corelane_testing.generate.programs.case import Case
from corelane_testing.generate.rounding import MARGIN, TRIALS, Tensors, coarsest, epsilon, error_of

_EXACT = (
    *(ops.Abs, ops.Round, ops.Relu, ops.Maximum, ops.Minimum, ops.Comparison, ops.Cast),
    *(ops.ReduceMax, ops.ReduceMin, ops.MaxPool, ops.Argmax, ops.Argsort, ops.NonZero),
    *(ops.RealPart, ops.ImaginaryPart, ops.CreateComplex),
)
"""Ops that have one right answer. They get no noise, so a wrong rule for ties is not excused."""

_ROUNDED_ONCE = ops.Add, ops.Sub, ops.Mul
"""Ops that get noise only in the elements that they had to round."""

_ACCUMULATING = ops.Matmul, ops.Conv, ops.ConvTranspose, ops.ReduceSum, ops.ReduceProduct, ops.Scan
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
    block = dataflow(module, case.call.entry_point, lambda call: call.has_effects).block
    noise = _Noise(unit)
    planner = op_by_op(
        lambda op: noise.around(op, reference_step(module, op)), module.constant_value
    )
    plan = Plan(block, planner, module.constant_value)
    for _ in range(TRIALS):
        try:
            with np.errstate(all="ignore"):
                arrays = plan(Call(), *(given[name] for name in graph.header.argument_names))
                results = dict(zip(keys, map(noise.stored, arrays), strict=True))
        except ExecutionError:
            results = None
        yield results


def _zero_where(condition: Array, x: Array) -> Array:
    return np.where(condition, np.zeros_like(x), x)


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

    def around(self, op: ops.Op, step: Step) -> Step:
        """The step with noise in its results, and in its operands, whose terms may cancel."""
        if not op.does_arithmetic:
            return step
        scale = 0 if isinstance(op, _EXACT) else 1

        def run(call: Call, *operands: Array) -> Sequence[Array]:
            if isinstance(op, _ROUNDED_ONCE) and operands[0].dtype in _NARROW_FLOATS:
                stored = list(map(self.stored, operands))
                (y,) = map(self.stored, step.run(call, *stored))
                is_exact = y == KERNELS[type(op)](*(x.astype(np.float64) for x in stored))
                is_normal = np.abs(y) >= ml_dtypes.finfo(y.dtype).smallest_normal
                return [self._either_zero(np.where(is_exact & is_normal, y, self._perturbed(y, 1)))]
            results = step.run(call, *(self._perturbed(x, scale) for x in operands))
            floor = _error_floor(op, operands[0]) if scale and isinstance(op, ops.Unary) else 0
            if isinstance(op, _ACCUMULATING):
                # Whether partial results overflow depends on their order, and on fused multiplies.
                (y,) = step.run(call, *(_zero_where(~np.isfinite(x), x) for x in operands))
                results = [_zero_where(~np.isfinite(y) & self._coins(y), results[0])]
            if results[0].dtype in dtypes.COMPLEX:  # Which parts are infinite or NaN is open.
                results = [_zero_where(~np.isfinite(y) & self._coins(y), y) for y in results]
            return [self._either_zero(self._perturbed(y, scale, floor)) for y in results]

        return Step(run, step.inputs, step.outputs)

    def stored(self, x: Array) -> Array:
        """`x` as the unit holds it."""
        return to_half(x) if self._unit == FP16_UNIT else x

    def _perturbed(self, x: Array, scale: float, floor: Array | float = 0) -> Array:
        if not (scale and is_inexact(x)):
            return self.stored(x)
        dtype = coarsest([x.dtype], self._unit if x.dtype != dtypes.float64 else "")
        wide = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
        size = np.maximum(np.abs(wide), np.nan_to_num(floor))
        noisy = wide + epsilon(dtype) * size * self._random.standard_normal(x.shape)
        is_flushed = (size < float(ml_dtypes.finfo(dtype).smallest_normal)) & self._coins(x)
        noisy = np.where(is_flushed, 0, np.where(np.isfinite(wide) & (size > 0), noisy, wide))
        return self.stored(noisy.astype(x.dtype))

    def _either_zero(self, x: Array) -> Array:
        """The sign of a computed zero is not specified."""
        return np.where((x == 0) & self._coins(x), -x, x) if x.dtype in dtypes.FLOAT else x

    def _coins(self, like: Array) -> Array:
        return np.asarray(self._random.random(like.shape) < 0.5)
