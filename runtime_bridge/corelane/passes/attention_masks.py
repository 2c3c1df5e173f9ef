"""What can be proved about a bias that is added to attention scores."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.passes.patterns import RESHAPES, before_cast, number, operands, times_number
from corelane.passes.polynomial import ONE, ZERO, Polynomial
from corelane.passes.rewrite import behind_views
from corelane.passes.symbolic_sizes import ARITHMETIC, SymbolicSizes
from corelane.reference.kernels import evaluate

_Element: TypeAlias = Polynomial | Array | None
"""An int32 as a polynomial, another dtype as a 0-d array, or unknown."""

_POINTWISE = ops.Not | ops.And | ops.Or | ops.Xor | ops.Mul | ops.Cast | ops.Where
_MAX_STEPS = 200


def possible_values(bias: SSAValue) -> Array | None:
    """The values of a bias that is chosen from two numbers, in its own dtype."""
    source, factor = times_number(before_cast(behind_views(bias)))
    choices = [number(x) for x in operands(source, ops.Where)[1:]]
    if (cast := operands(source, ops.Cast)) and spec_of(cast[0]).dtype == dtypes.bool_:
        choices = [0, 1]
    if not choices or None in choices:
        return None
    with np.errstate(all="ignore"):
        return np.asarray(np.array(choices) * factor, spec_of(bias).dtype)


def has_a_zero_in_every_row(module: Module, sizes: SymbolicSizes, bias: SSAValue) -> bool:
    """For a computed bias, this tests the diagonals through the first key and through the last.

    A causal mask or a window is zero on one. It assumes that there are no more queries than keys.
    """
    if (values := module.constant_value(bias)) is not None:
        return bool(np.atleast_1d(values == 0).any(-1).all())
    if passed := _passed_as(module, bias):
        return all(has_a_zero_in_every_row(module, sizes, x) for x in passed)
    *batch, queries, keys = ONE, ONE, *sizes.shape(bias)
    index = [sizes.symbol("index", axis) for axis in range(len(batch))]
    row = ZERO if queries == ONE else sizes.symbol("row")
    if len(batch) < 2 or keys == ONE or ((keys - queries).constant or 0) < 0:
        return False
    columns = row + keys - queries, row
    found = (_Elements(module, sizes).at(bias, [*index[2:], row, x]) for x in columns)
    return any(isinstance(value, np.ndarray) and value == 0 for value in found)


def _passed_as(module: Module, value: SSAValue) -> list[SSAValue]:
    """If `value` is an argument of a composite, each distinct value that a call passes for it."""
    graph = value.block.parent_op() if isinstance(value, BlockArgument) else None
    if not (isinstance(graph, ops.Graph) and graph.header.composite):
        return []
    name, index = graph.header.name, graph.body.args.index(value)
    calls = [op for op in module.walk() if isinstance(op, ops.Invoke) and op.callee == name]
    return list(dict.fromkeys(call.operands[index] for call in calls))


class _Elements:
    """Evaluates one element of a tensor, at an index that has symbols."""

    def __init__(self, module: Module, sizes: SymbolicSizes) -> None:
        self._module, self._sizes, self._steps = module, sizes, 0

    def at(self, value: SSAValue, index: Sequence[Polynomial]) -> _Element:
        self._steps += 1
        op, is_int32 = value.owner, spec_of(value).dtype == dtypes.int32
        if is_int32 and len(scalar := self._sizes.elements(value)) == 1:
            return scalar[0]
        if (array := self._module.constant_value(value)) is not None:
            return _of_constant(array, index)
        if self._steps > _MAX_STEPS:
            return None
        if len(passed := _passed_as(self._module, value)) == 1:
            return self.at(passed[0], index)
        if isinstance(op, ops.Range) and is_int32:
            (start,), _, (step,) = map(self._sizes.elements, op.operands)
            return start + index[0] * step
        if isinstance(op, RESHAPES):
            return self._before_reshape(op, index)
        if isinstance(op, ops.BroadcastTo):
            return self._before_broadcast(op.operands[0], value, index)
        if isinstance(op, _POINTWISE | ops.Add | ops.Sub | ops.Comparison):
            return _apply(op, [self._before_broadcast(x, value, index) for x in op.operands])
        return None

    def _before_reshape(self, op: ops.Op, index: Sequence[Polynomial]) -> _Element:
        old, new = self._sizes.shape(op.operands[0]), self._sizes.shape(op.result)
        if [n for n in old if n != ONE] != [n for n in new if n != ONE]:
            return None
        kept = (i for i, n in zip(index, new, strict=True) if n != ONE)
        return self.at(op.operands[0], [ZERO if n == ONE else next(kept) for n in old])

    def _before_broadcast(
        self, operand: SSAValue, result: SSAValue, index: Sequence[Polynomial]
    ) -> _Element:
        old, new = self._sizes.shape(operand), self._sizes.shape(result)
        axes = list(zip(old, new[len(new) - len(old) :], index[len(new) - len(old) :], strict=True))
        if any(m not in (ONE, n) for m, n, _ in axes):
            return None
        return self.at(operand, [ZERO if m == ONE else i for m, _, i in axes])


def _apply(op: ops.Op, given: list[_Element]) -> _Element:
    arrays = [x for x in given if isinstance(x, np.ndarray)]
    if len(arrays) == len(given):
        is_int32 = spec_of(op.result).dtype == dtypes.int32
        return evaluate(op, arrays) if isinstance(op, _POINTWISE) and not is_int32 else None
    match given:
        case [Polynomial() as x, Polynomial() as y] if type(op) in ARITHMETIC:
            result = ARITHMETIC[type(op)](x, y)
            return result if result.is_small else None
        case [Polynomial() as x, Polynomial() as y] if (difference := (x - y).constant) is not None:
            return evaluate(op, [np.array(n, np.int64) for n in (difference, 0)])
    return None


def _of_constant(array: Array, index: Sequence[Polynomial]) -> _Element:
    """Handles a repeated value, a range of integers, and a diagonal of a matrix."""
    index, array = [i for i, n in zip(index, array.shape, strict=True) if n != 1], array.squeeze()
    if array.dtype == dtypes.int32:
        is_range = array.ndim == 1 and array.size and (np.diff(array) == 1).all()
        return Polynomial.of(int(array[0])) + index[0] if is_range else None
    if array.ndim == 2 and (offset := (index[1] - index[0]).constant) is not None:
        array = array.diagonal(offset)
    return np.array(array.flat[0]) if array.size and (array == array.flat[0]).all() else None
