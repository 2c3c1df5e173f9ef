"""Shapes and indexing."""

from typing import Any

from onnx_ir import Value

from corelane.compiler.partition import NoKernelError
from corelane.ir import dtypes, ops
from corelane.ir.builder.indexing import END
from corelane.units.cpu.onnx.graph import dtype_of
from corelane.units.cpu.onnx.rules.table import is_float, rule
from corelane.units.cpu.onnx.subgraph import Subgraph


@rule(ops.Reshape)
def reshape(g: Subgraph, x: Value, shape: Value) -> Any:
    known = g.known(shape)
    # Without `allowzero` a 0 means "as in the input", but with it the optimiser does less.
    return g("Reshape", x, shape, allowzero=int(known is None or not known.all()))


@rule(ops.Transpose)
def transpose(g: Subgraph, x: Value, order: list[int]) -> Any:
    shape = g.shape(0)
    moved = [axis for axis in order if shape[axis] != 1]
    if moved != sorted(moved) or not all(shape):
        return g("Transpose", x, perm=order)
    # Only axes of size 1 move, as heads do in a decode step, and a reshape copies nothing.
    return g("Reshape", x, [shape[axis] for axis in order]) if order else x


@rule(ops.Reverse)
def reverse(g: Subgraph, x: Value, axes: list[int]) -> Any:
    count = len(axes)
    return g("Slice", x, [-1] * count, [-END - 1] * count, axes, [-1] * count) if axes else x


@rule(ops.Pad)
def pad(g: Subgraph, x: Value, padding: Value, value: Value) -> Any:
    if not (rank := len(g.shape(0))):
        return g("Identity", x)
    befores_then_afters = [*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)]
    mode = {"replicate": "edge", "circular": "wrap"}.get(str(g.op.mode), g.op.mode)
    return g("Pad", x, g("Gather", padding, befores_then_afters), value, mode=mode)


def _partial_axes(g: Subgraph, strides: list[int]) -> list[int]:
    starts, ends = map(ops.known_elements, g.op.operands[1:3])
    bounds = zip(g.shape(0), starts, ends, strides, strict=True)
    return [
        axis
        for axis, (n, start, end, stride) in enumerate(bounds)
        if start != 0 or end is None or end < (END if n is None else n) or stride != 1
    ]


def _pick(g: Subgraph, vector: Value, axes: list[int]) -> Any:
    known = g.known(vector)
    return g("Gather", vector, axes) if known is None else known[axes].tolist()


@rule(ops.Slice)
def read_slice(g: Subgraph, x: Value, starts: Value, ends: Value, strides: list[int]) -> Any:
    if not (axes := _partial_axes(g, strides)):
        return x
    steps = [strides[axis] for axis in axes]
    return g("Slice", x, _pick(g, starts, axes), _pick(g, ends, axes), axes, steps)


@rule(ops.SliceUpdate)
def slice_update(
    g: Subgraph, x: Value, starts: Value, ends: Value, strides: list[int], update: Value
) -> Any:
    """ONNX has no such op: scatter to a grid of the slice's coordinates."""
    if not strides:
        return update
    target, *bounds = g.op.operands[:4]
    # The layers of a cache are written at the same positions.
    key = g.symbolic.shape(target), *bounds
    if key not in g.shared:
        g.shared[key] = _coordinates(g, x, starts, ends, strides)
    return g("ScatterND", x, g.shared[key], update)


def _coordinates(g: Subgraph, x: Value, starts: Value, ends: Value, strides: list[int]) -> Any:
    depth = max(_partial_axes(g, strides), default=0) + 1
    shape = g("Shape", x, result=dtypes.int64)
    lines = []
    for axis in range(depth):
        everything = g("Range", 0, g("Gather", shape, axis), 1)
        bounds = _pick(g, starts, [axis]), _pick(g, ends, [axis])
        line = g("Slice", everything, *bounds, [0], [strides[axis]])
        lines.append(g("Unsqueeze", line, [other for other in range(depth + 1) if other != axis]))
    lengths = [
        g("Shape", line, result=dtypes.int64, start=i, end=i + 1) for i, line in enumerate(lines)
    ]
    grid = g("Concat", *lengths, [1], axis=0)
    return g("Concat", *(g("Expand", line, grid) for line in lines), axis=-1)


@rule(ops.GatherNd)
def gather_nd(g: Subgraph, x: Value, indices: Value) -> Any:
    if g.shape(1)[-1] == 1:
        return g("Gather", x, g("Squeeze", indices, [-1]))
    return g("GatherND", x, g.cast(indices, dtypes.int64))


@rule(ops.ScatterNd)
def scatter_nd(g: Subgraph, x: Value, indices: Value, updates: Value) -> Any:
    return g("ScatterND", x, g.cast(indices, dtypes.int64), updates)


@rule(ops.ScatterAlongAxis)
def scatter_along_axis(g: Subgraph, x: Value, indices: Value, updates: Value, axis: int) -> Any:
    if g.op.mode in ("max", "min") and is_float(x):
        raise NoKernelError(f"ONNX Runtime's scatter by {g.op.mode} loses NaN")
    if g.op.mode in ("max", "min") and dtype_of(x) == dtypes.bool_:
        raise NoKernelError(f"ONNX Runtime's scatter by {g.op.mode} does not take booleans")
    reduction = "none" if g.op.mode == "update" else g.op.mode
    return g("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)


@rule(ops.NonZero)
def non_zero(g: Subgraph, x: Value) -> Any:
    if not g.shape(0):
        raise NoKernelError("ONNX Runtime's NonZero treats a scalar as a vector")
    return g("Transpose", g("NonZero", g.cast(x, dtypes.bool_), result=dtypes.int64), perm=[1, 0])
