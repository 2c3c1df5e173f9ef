"""Find the constants that are weights of layers, and the axes that each layer sums over."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array, DType
from corelane.ir.location import location_of
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.passes.patterns import RESHAPES
from corelane.passes.rewrite import setting

Axes = tuple[int | None, ...]
"""For each axis of a view of a weight: the corresponding axis of the weight, if any."""

_SAMPLED_ROWS = 16
_SINE_ERROR = 0.03
"""The tolerance, relative to the largest element. It allows for rounding to bfloat16."""


@dataclass(frozen=True)
class Reader:
    """An op that reads a weight, or a view or a cast of it."""

    op: ops.Op
    operand: int
    calls: tuple[ops.Op, ...]
    """The calls of composites that pass the weight on to it, outermost first."""

    inputs: tuple[int, ...]
    """If the op is a layer, the axes of the weight that one of its output channels spans."""

    is_whole: bool
    """Whether it gets those axes whole and in their order."""

    @property
    def outermost(self) -> ops.Op:
        return self.calls[0] if self.calls else self.op


@dataclass(frozen=True)
class LayerWeight:
    """A resource that a matrix product, an embedding or a convolution uses as its weight."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    constants: list[ops.Constant]
    readers: list[Reader]

    @property
    def layers(self) -> list[Reader]:
        return [reader for reader in self.readers if reader.inputs]

    @property
    def inputs(self) -> tuple[int, ...]:
        """The axes that one output channel spans. Blocks run along the first."""
        return self.layers[0].inputs

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> int:
        """The number of elements in one output channel."""
        return math.prod(self.shape[axis] for axis in self.inputs)

    @property
    def paths(self) -> list[str]:
        return [*dict.fromkeys(location_of(x.outermost).module for x in self.layers), self.name]

    def as_matrix(self, values: Array) -> Array:
        """The weight's values with a row for each output channel."""
        return values.transpose(self._order).reshape(-1, self.columns)

    def from_matrix(self, matrix: Array) -> Array:
        """The inverse of `as_matrix`. With fewer columns, each stands for a block of inputs."""
        sizes = [self.shape[axis] for axis in self._order]
        if (count := matrix.shape[1]) != self.columns:
            sizes[-len(self.inputs) :] = [count, *[1] * (len(self.inputs) - 1)]
        return matrix.reshape(sizes).transpose(np.argsort(self._order))

    @property
    def outputs(self) -> list[int]:
        """The axes that are not `inputs`."""
        return [axis for axis in range(len(self.shape)) if axis not in self.inputs]

    @property
    def _order(self) -> list[int]:
        return [*self.outputs, *self.inputs]


def find_weights(module: Module) -> list[LayerWeight]:
    """Every float matrix or filter that a layer uses. A tied weight is listed once."""
    constants: dict[str, list[ops.Constant]] = {}
    for op in module.walk():
        if isinstance(op, ops.Constant) and op.resource:
            shape, dtype = spec_of(op.result)
            if len(shape) > 1 and 0 not in shape and dtype in dtypes.HALF | {dtypes.float32}:
                constants.setdefault(op.resource, []).append(op)
    weights = []
    for name, copies in constants.items():
        spec = spec_of(copies[0].result)
        axes, sizes = tuple(range(len(spec.shape))), tuple(n or 0 for n in spec.shape)
        readers = [x for op in copies for x in _readers(module, op.result, axes, frozenset(), ())]
        weights.append(LayerWeight(name, sizes, spec.dtype, copies, readers))
    return [weight for weight in weights if weight.layers]


def table_reason(module: Module, weight: LayerWeight) -> str | None:
    """Why the weight is a fixed table, if it is. Tables are exact, and tolerate rounding badly."""
    if weight.name in module.resources.tables:
        return "it is a buffer or a computed table, not a parameter"
    # Other tools do not mark tables, and a table may be a frozen parameter, so test the values.
    values = module.resources[weight.name]
    matrix = values.reshape(len(values), -1) if values.shape[0] > 1 else np.squeeze(values)
    is_sines = matrix.ndim == 2 and (_are_sinusoids(matrix) or _are_sinusoids(matrix.T))
    return "it is a table of sines" if is_sines else None


def _are_sinusoids(matrix: Array) -> bool:
    """Whether `x[n - 1] + x[n + 1]` is a fixed multiple of `x[n]` down each column."""
    x = matrix[:_SAMPLED_ROWS].astype(np.float64)
    if len(x) < _SAMPLED_ROWS or not np.isfinite(x).all() or not x.any():
        return False
    middle, sides = x[1:-1], x[:-2] + x[2:]
    multiple = (middle * sides).sum(0) / np.maximum(np.square(middle).sum(0), 1e-300)
    return bool(np.abs(sides - multiple * middle).max() < _SINE_ERROR * np.abs(x).max())


def _readers(
    module: Module, value: SSAValue, axes: Axes, cut: frozenset[int], calls: tuple[ops.Op, ...]
) -> Iterator[Reader]:
    """`cut` holds the axes of the weight that the view has sliced or reversed."""
    for use in value.uses:
        op = use.operation
        assert isinstance(op, ops.Op)
        if isinstance(op, ops.Invoke):
            argument = module.graphs[op.callee].body.args[use.index]
            yield from _readers(module, argument, axes, cut, (*calls, op))
        elif use.index == 0 and (viewed := _axes_after(op, axes)) is not None:
            yield from _readers(module, op.result, viewed, cut | _cut_by(op, axes), calls)
        else:
            summed = _summed(op, use.index, axes)
            inputs = tuple(axis for axis in summed if axis is not None)
            yield Reader(op, use.index, calls, inputs, cut.isdisjoint(inputs))


def _cut_by(op: ops.Op, axes: Axes) -> set[int]:
    if not isinstance(op, ops.Slice | ops.Reverse):
        return set()
    sizes = zip(axes, spec_of(op.operands[0]).shape, spec_of(op.result).shape, strict=True)
    is_reversed = isinstance(op, ops.Reverse)
    return {axis for axis, old, new in sizes if axis is not None and (is_reversed or old != new)}


def _summed(op: ops.Op, operand: int, axes: Axes) -> Axes:
    match op, operand:
        case ops.Matmul(), _:
            return (axes[-1 - operand],)
        case ops.GatherNd(), 0:
            return axes[-1:]
        case ops.Conv(), 1:
            return axes[1:]
        case ops.ConvTranspose(), 1:
            return (axes[0], *axes[2:])
    return ()


def _axes_after(op: ops.Op, axes: Axes) -> Axes | None:
    if isinstance(op, ops.Transpose):
        return tuple(axes[axis] for axis in setting(op, "permutation"))
    if not (op.is_view or isinstance(op, ops.Cast)):
        return None
    before, after = spec_of(op.operands[0]).shape, spec_of(op.result).shape
    if not isinstance(op, RESHAPES):
        return (None,) * (len(after) - len(before)) + axes
    if [n for n in before if n != 1] != [n for n in after if n != 1]:
        return None
    long = (axis for axis, n in zip(axes, before, strict=True) if n != 1)
    return tuple(None if n == 1 else next(long) for n in after)
