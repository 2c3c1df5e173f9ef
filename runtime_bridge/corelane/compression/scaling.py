"""Hold values divided by a power of two, so that they fit fp16. Results do not change.

The factor passes through sums, products, comparisons and data movement, and a norm absorbs it. Any
other op needs the true value, and so stays in float32.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from corelane.compiler.dataflow import WRITES
from corelane.compression.float32_ops import is_float32
from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import Builder, current, rewriting
from corelane.ir.builder.fused import instance_norm
from corelane.ir.dtypes import Array
from corelane.ir.module import Module, walk
from corelane.ir.types import spec_of
from corelane.passes.fold_constants import SMALL
from corelane.passes.patterns import call_of, number
from corelane.passes.rewrite import erase

_NORMS = b.layer_norm, b.rms_norm, b.group_norm, instance_norm
_SAME_SCALE = (
    *(ops.Add, ops.Sub, ops.Maximum, ops.Minimum, ops.Where, ops.Abs, ops.Relu),
    *(ops.ReduceSum, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin, ops.SumPool, ops.MaxPool),
    *(ops.Comparison, ops.Argmax, ops.Argsort, ops.GetShape),
)
_DEGREES: dict[type[ops.Op], tuple[float, ...]] = {
    ops.Mul: (1, 1),
    ops.Matmul: (1, 1),
    ops.Conv: (1, 1),
    ops.ConvTranspose: (1, 1),
    ops.Divide: (1, -1),
    ops.Sqrt: (0.5,),
    ops.Rsqrt: (-0.5,),
}
"""The power of each operand's factor that the result has."""

_LARGEST_STEP = 14
"""The largest exponent of a factor that is a normal fp16 number, as its inverse is."""


class _Held(NamedTuple):
    """A value of the original program."""

    value: SSAValue
    exponent: float
    """The true value is `value * 2 ** exponent`."""

    fitting: float
    """The exponent at which readers should take it."""

    is_out_of_range: bool = False
    is_wide: bool = False
    """Whether `value` is in float32, and may not fit fp16."""


def passes_on_its_range(op: ops.Op) -> bool:
    """Whether its result needs no factor of its own, as it has that of its operands."""
    is_cast = isinstance(op, ops.Cast) and is_float32(op.operands[0]) and is_float32(op.result)
    return (op.is_view or op.only_moves or is_cast) and not isinstance(op, WRITES)


def apply_scales(
    module: Module, exponents: Mapping[SSAValue, float], is_kept: Callable[[ops.Op], bool]
) -> set[ops.Op]:
    """Hold each value divided by two to its exponent. Returns the ops that now need float32."""
    scaler = _Scaler(module, exponents, is_kept)
    for graph in module.entry_points.values():
        for argument in filter(exponents.__contains__, graph.body.args):
            scaler.held[argument] = _Held(argument, 0, exponents[argument], True, True)
        for op in list(walk(graph.body)):
            if any(x in scaler.held for x in op.operands) or any(
                x in exponents for x in op.results
            ):
                with rewriting(module, op):
                    scaler.rewrite(op)
    return scaler.wide


class _Scaler:
    def __init__(
        self, module: Module, wanted: Mapping[SSAValue, float], is_kept: Callable[[ops.Op], bool]
    ) -> None:
        self._module, self._wanted, self._is_kept = module, wanted, is_kept
        self._copies: dict[object, SSAValue] = {}
        self.held: dict[SSAValue, _Held] = {}
        self.wide: set[ops.Op] = set()

    def rewrite(self, op: ops.Op) -> None:
        given = [self.held.get(x) or _Held(x, 0, 0) for x in op.operands]
        is_plain = len(op.results) == 1 and not (op.narrowed or self._is_kept(op))
        if not is_plain or (held := self._take_scaled(op, given)) is None:
            self._take_true_values(op, given)
        elif is_float32(op.result):
            if op.result in self._wanted:
                held = held._replace(fitting=self._wanted[op.result], is_out_of_range=True)
            if held != _Held(op.result, 0, 0):
                self.held[op.result] = held

    def _take_true_values(self, op: ops.Op, given: list[_Held]) -> None:
        is_named = any(result in self._wanted for result in op.results)
        is_wide = is_named or self._is_kept(op) or any(x.is_out_of_range for x in given)
        for index, x in enumerate(given):
            op.operands[index] = self._at(x, 0, is_wide=is_wide)
        if is_wide:
            self.wide.add(op)
        inherited = max((x.fitting for x in given), default=0) if passes_on_its_range(op) else 0
        for result in filter(is_float32, op.results):
            if fitting := self._wanted.get(result, inherited):
                self.held[result] = _Held(result, 0, fitting, True, True)

    def _take_scaled(self, op: ops.Op, given: list[_Held]) -> _Held | None:
        """Give the op scaled operands. Returns its result, or `None` if it cannot take them."""
        wanted, first = self._wanted.get(op.result, 0), given[0]
        floats = [x for x in given if is_float32(x.value)]
        is_running_sum = isinstance(op, ops.Scan) and op.mode != "product"
        if passes_on_its_range(op) or isinstance(op, _SAME_SCALE) or is_running_sum:
            exponents = [x.fitting for x in floats if self._literal(x) is None]
            common = max([*exponents, *[wanted] * (wanted > 0)], default=0)
            self._set(op, given, [common * is_float32(x.value) for x in given])
            if passes_on_its_range(op):
                return _Held(op.result, common, common, any(x.is_out_of_range for x in floats))
            return _Held(op.result, common, 0)
        if degrees := _degrees(op):
            exponents = self._factors(given[: len(degrees)], degrees, wanted)
            self._set(op, given, exponents)
            exponent = sum(d * k for d, k in zip(degrees, exponents, strict=True))
            # The inverse of a large value would lose its digits without its factor.
            return _Held(op.result, exponent, exponent if max(degrees) < 0 else 0)
        if isinstance(op, ops.Exp) and not first.is_out_of_range:
            op.operands[0] = (Tensor(self._at(first, 0)) - wanted * math.log(2)).value
            return _Held(op.result, wanted, 0)
        if isinstance(op, ops.Log) and op.parent:
            self._set(op, given, [first.fitting])
            with Builder(self._module, op.parent, op.next_op, op.location).active():
                return _Held((Tensor(op.result) + first.fitting * math.log(2)).value, 0, 0)
        if op.definition in _NORMS and not wanted:
            return self._absorb_in_norm(op, given)
        return None

    def _factors(self, given: list[_Held], degrees: Sequence[float], wanted: float) -> list[float]:
        """Exponents for a product's operands, with which its result fits."""
        exponents = [x.fitting for x in given]
        missing = wanted - sum(d * k for d, k in zip(degrees, exponents, strict=True))
        if missing < 0 <= wanted:
            return exponents
        for index, (x, degree) in enumerate(zip(given, degrees, strict=True)):
            factor = abs(number(x.value) or 0)
            if factor and abs(math.log2(factor) - missing / degree) <= _LARGEST_STEP:
                exponents[index] = missing / degree
                return exponents
        # A weight is left as it is: its small elements would lose their digits.
        direct = [index for index, degree in enumerate(degrees) if degree > 0]
        computed = [i for i in direct if not _is_from_constants(given[i].value)] or direct[:1]
        for index in computed:
            exponents[index] += missing / degrees[index] / len(computed)
        return exponents

    def _absorb_in_norm(self, op: ops.Op, given: list[_Held]) -> _Held | None:
        assert isinstance(op, ops.Invoke) and op.definition
        if any(x.is_out_of_range for x in given[1:]) or not (
            call := call_of(op.result, op.definition)
        ):
            return None
        self._set(op, given, [given[0].fitting, *[0] * len(given[1:])])
        attrs = {**call[1], "eps": call[1]["eps"] / 4 ** given[0].fitting}
        model = op.definition(*map(Tensor, op.operands), **attrs).value.owner
        op.link(model.callee, model.composite)
        erase(model)
        return _Held(op.result, 0, 0)

    def _set(self, op: ops.Op, given: list[_Held], exponents: Sequence[float]) -> None:
        padded = [*exponents, *[0] * (len(given) - len(exponents))]
        op.operands = [self._at(x, k) for x, k in zip(given, padded, strict=True)]

    def _at(self, x: _Held, exponent: float, *, is_wide: bool = False) -> SSAValue:
        """The value divided by two to that exponent."""
        if not (change := x.exponent - exponent):
            return x.value
        if (literal := self._literal(x)) is not None:
            return b.constant(literal * np.float32(2.0**change)).value
        is_wide |= x.is_wide
        if (key := (x.value, exponent, is_wide, current().block)) not in self._copies:
            result = Tensor(x.value)
            while change:
                step = change if is_wide else max(-_LARGEST_STEP, min(change, _LARGEST_STEP))
                result, change = result * 2.0**step, change - step
            if is_wide and isinstance(result.value.owner, ops.Op):
                self.wide.add(result.value.owner)
            self._copies[key] = result.value
        return self._copies[key]

    def _literal(self, x: _Held) -> Array | None:
        is_small = (spec_of(x.value).size or 0) <= SMALL
        return self._module.constant_value(x.value) if is_small else None


def _degrees(op: ops.Op) -> tuple[float, ...] | None:
    if isinstance(op, ops.Pow):
        return (power,) if (power := number(op.operands[1])) else None
    return next((degrees for kind, degrees in _DEGREES.items() if isinstance(op, kind)), None)


def _is_from_constants(value: SSAValue) -> bool:
    op = value.owner
    if isinstance(op, ops.Op) and (op.is_view or isinstance(op, ops.Decompress | ops.Cast)):
        return _is_from_constants(op.operands[0])
    return isinstance(op, ops.Constant)
