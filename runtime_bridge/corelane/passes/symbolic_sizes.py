"""An analysis that proves dynamic sizes equal, by following them through ops as polynomials.

A size that cannot be followed gets a symbol of its own. Sizes are assumed to fit int32.
"""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, reduce
from itertools import zip_longest
from typing import NamedTuple, TypeAlias, cast

from xdsl.ir import OpResult, SSAValue

from corelane.ir import dtypes, ops
from corelane.ir.builder.indexing import END
from corelane.ir.module import Module
from corelane.ir.types import TensorType, normalize_axes, spec_of
from corelane.passes.patterns import RESHAPES
from corelane.passes.polynomial import ONE, ZERO, Polynomial, Symbol
from corelane.passes.rewrite import setting

Sizes: TypeAlias = tuple[Polynomial, ...]

ARITHMETIC: dict[type, Callable[[Polynomial, Polynomial], Polynomial]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
}
_ELEMENTWISE = ops.Unary | ops.Binary | ops.Where | ops.Cast
_KEEPS_SHAPE = ops.Softmax | ops.SliceUpdate | ops.ScatterNd | ops.ScatterAlongAxis | ops.Argsort
_MAX_ELEMENTS = 16
_constant = cache(Polynomial.of)


class _Known(NamedTuple):
    shape: Sizes
    elements: Sizes


def holds_sizes(value: SSAValue) -> bool:
    """Whether the value is a scalar or a short vector of 32-bit integers."""
    if not isinstance(value.type, TensorType):
        return False
    spec = value.type.data
    is_short = len(spec.shape) <= 1 and spec.size is not None and spec.size <= _MAX_ELEMENTS
    return is_short and spec.dtype in (dtypes.int32, dtypes.uint32)


def is_dynamic(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType) and None in value.type.data.shape


def fold_elements(op: ops.Op, operands: Sequence[Sizes]) -> Sequence[Polynomial] | None:
    """The elements of the result from those of the operands, if the op only does that much."""
    first, *others = operands
    if isinstance(op, ops.Concat):
        return [x for piece in others for x in piece]
    if isinstance(op, RESHAPES | ops.Cast):
        return first
    if isinstance(op, ops.Slice) and len(others[0]) == 1:
        start, end, step = (bound.constant for (bound,) in others)
        return None if None in (start, end) else first[start:end:step]
    if combine := ARITHMETIC.get(type(op)):
        second, count = others[0], spec_of(op.result).size or 0
        return [combine(first[i % len(first)], second[i % len(second)]) for i in range(count)]
    return None


class SymbolicSizes:
    """Answers are computed on demand, so ops may be added while it is in use."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._known: dict[SSAValue, _Known] = {}
        self._symbols: dict[Hashable, Polynomial] = {}
        self._calls: dict[Hashable, list[Sizes] | None] = {}
        self._unknown_count = 0

    def shape(self, value: SSAValue) -> Sizes:
        if not is_dynamic(value):
            return tuple(map(_constant, spec_of(value).shape))
        return self._analyse(value).shape

    def elements(self, value: SSAValue) -> Sizes:
        """The elements of a value that `holds_sizes`, modulo 2 ** 32. Empty for any other."""
        return self._analyse(value).elements if holds_sizes(value) else ()

    def assume_same_shape(self, values: Sequence[SSAValue]) -> None:
        """For arguments of a block, before anything is asked about them."""
        for value in filter(is_dynamic, values[1:]):
            self._known[value] = self._analyse(values[0])

    def symbol(self, *key: Hashable, is_size: bool = True) -> Polynomial:
        """The same symbol for the same key."""
        if key not in self._symbols:
            self._symbols[key] = Polynomial.of(Symbol(len(self._symbols), is_size))
        return self._symbols[key]

    def _analyse(self, value: SSAValue) -> _Known:
        pending = [value]  # Not by recursion, since a model can be thousands of ops deep.
        while pending:
            if (last := pending.pop()) in self._known:
                continue
            operands = last.owner.operands if isinstance(last.owner, ops.Op) else ()
            needed = (x for x in operands if is_dynamic(x) or holds_sizes(x))
            if unseen := [x for x in needed if x not in self._known]:
                pending += [last, *unseen]
            else:
                self._known[last] = self._infer(last)
        return self._known[value]

    def _infer(self, value: SSAValue) -> _Known:
        """`value` is dynamic or holds sizes, and its operands are analysed."""
        op, spec = value.owner if isinstance(value.owner, ops.Op) else None, spec_of(value)
        found: Sequence[Polynomial | None]
        if not is_dynamic(value):
            found = (op and self._elements_of(op)) or [None] * (spec.size or 0)
            return _Known(self.shape(value), self._complete(found, is_size=False))
        found = (op and self._shape_of(op, value)) or [None] * len(spec.shape)
        pairs = zip(found, spec.shape, strict=True)
        return _Known(self._complete(x if n is None else _constant(n) for x, n in pairs), ())

    def _complete(self, found: Iterable[Polynomial | None], *, is_size: bool = True) -> Sizes:
        def unknown() -> Polynomial:
            self._unknown_count += 1
            return self.symbol("unknown", self._unknown_count, is_size=is_size)

        return tuple(x if x is not None and x.is_small else unknown() for x in found)

    def _elements_of(self, op: ops.Op) -> Sequence[Polynomial] | None:
        if isinstance(op, ops.GetShape):
            return self.shape(op.operands[0])
        if op.literal is not None:
            return list(map(Polynomial.of, op.literal.ravel().tolist()))
        if not (op.operands and all(map(holds_sizes, op.operands))):
            return None
        return fold_elements(op, list(map(self.elements, op.operands)))

    def _shape_of(self, op: ops.Op, value: SSAValue) -> Sequence[Polynomial | None] | None:
        if type(op) is ops.Invoke:
            results = self._results_of(op)
            return results[cast(OpResult, value).index] if results else None
        if isinstance(op, ops.ReadHandle):  # A state keeps its shape throughout a call.
            return [self.symbol(op.operands[0], axis) for axis in range(len(spec_of(value).shape))]
        if not op.signature:
            return None
        shapes = list(map(self.shape, op.operands))
        x, rank = shapes[0], len(spec_of(value).shape)
        if isinstance(op, _ELEMENTWISE):
            return self._broadcast(*shapes)
        if isinstance(op, _KEEPS_SHAPE):
            return x
        match op:
            case ops.Matmul():
                return *self._broadcast(x[:-2], shapes[1][:-2]), x[-2], shapes[1][-1]
            case ops.Transpose():
                return [x[axis] for axis in setting(op, "permutation")]
            case ops.ExpandDims():
                added, kept = normalize_axes(setting(op, "axes"), rank), iter(x)
                return [ONE if axis in added else next(kept) for axis in range(rank)]
            case ops.ShrinkDims():
                dropped = normalize_axes(setting(op, "axes"), len(x))
                return [n for axis, n in enumerate(x) if axis not in dropped]
            case ops.Reduction():
                reduced = normalize_axes(setting(op, "axes"), rank)
                return [ONE if axis in reduced else n for axis, n in enumerate(x)]
            case ops.Concat():
                joined = list(shapes[1])
                axis = setting(op, "axis")
                joined[axis] = sum((shape[axis] for shape in shapes[1:]), ZERO)
                return joined
            case ops.GatherAlongAxis():
                return shapes[1]
            case ops.GatherNd():
                return *shapes[1][:-1], *x[spec_of(op.operands[1]).shape[-1] :]
        return self._shape_from_sizes(op, x)

    def _shape_from_sizes(self, op: ops.Op, x: Sizes) -> Sequence[Polynomial] | None:
        """For the ops whose result's shape depends on the elements of their operands."""
        if not all(map(holds_sizes, op.operands[1:])):
            return None
        first, *others = map(self.elements, op.operands)
        match op:
            case ops.Reshape() | ops.BroadcastTo():
                (target,) = others
                return [
                    n if n.is_size else self.symbol(op.name, x, target, axis)
                    for axis, n in enumerate(target)
                ]
            case ops.Slice():
                return list(map(self._slice_length, x, *others))
            case ops.Range() if spec_of(op.result).dtype == dtypes.int32:
                (start,), (stop,), (step,) = first, *others
                is_plain = step == ONE and (stop - start).is_size
                return [stop - start if is_plain else self.symbol("range", start, stop, step)]
        return None

    def _slice_length(
        self, n: Polynomial, start: Polynomial, end: Polynomial, step: Polynomial
    ) -> Polynomial:
        end = n if end.constant == END or (end - n).is_size else end
        is_inside = all(part.is_size for part in (start, end - start, n - end))
        if step == ONE and is_inside:
            return end - start
        return self.symbol("slice", n, start, end, step)

    def _broadcast(self, *shapes: Sizes) -> Sizes:
        def pair(m: Polynomial, n: Polynomial) -> Polynomial:
            if ONE in (m, n) or m == n:
                return m if n == ONE else n
            return self.symbol("broadcast", frozenset((m, n)))

        columns = zip_longest(*map(reversed, shapes), fillvalue=ONE)
        return tuple(reduce(pair, column) for column in columns)[::-1]

    def _results_of(self, call: ops.Invoke) -> list[Sizes] | None:
        """The shapes of a call's results, if they follow from what is known of its arguments."""
        graph = self._module.graphs[call.callee]
        given = tuple(_Known(self.shape(x), self.elements(x)) for x in call.operands)
        if (key := (call.callee, given)) not in self._calls:
            outer, self._known = self._known, dict(zip(graph.body.args, given, strict=True))
            count = self._unknown_count
            shapes = list(map(self.shape, graph.returned))
            # An unknown size may differ between two calls that look alike.
            self._known, self._calls[key] = outer, shapes if self._unknown_count == count else None
        return self._calls[key]
