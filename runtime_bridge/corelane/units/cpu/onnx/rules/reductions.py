"""Reductions, scans and sorting."""

from typing import Any

import numpy as np
from onnx_ir import Value

from corelane.compiler.partition import NoKernelError
from corelane.ir import dtypes, ops
from corelane.ir.types import normalize_axis, spec_of
from corelane.units.cpu.onnx.graph import dtype_of
from corelane.units.cpu.onnx.rules.table import is_float, rule
from corelane.units.cpu.onnx.subgraph import Subgraph

_AT_MOST_32_BITS = dtypes.INTEGER - {dtypes.int64, dtypes.uint64}


def _reduce(g: Subgraph, op_type: str, x: Value, axes: list[int]) -> Any:
    # With an empty operand, the kernels take a negative axis for one that is not reduced.
    axes = [normalize_axis(axis, len(g.shape(0))) for axis in axes]
    return g(op_type, x, axes) if axes else x


@rule(ops.ReduceSum)
def reduce_sum(g: Subgraph, x: Value, axes: list[int]) -> Any:
    if is_float(x):
        return _reduce(g, "ReduceSum", x, axes)
    summed = (g.fusable(0, ops.Cast) or g.op).operands[0]
    if g.op.compute_dtypes[0].itemsize == 8 and spec_of(summed).dtype not in _AT_MOST_32_BITS:
        raise NoKernelError("ONNX Runtime sums 64-bit integers inexactly")
    # In int32 the kernel saturates, where the op wraps.
    return _reduce(g, "ReduceSum", g.cast(x, dtypes.int64), axes)


@rule(ops.ReduceMean)
def reduce_mean(g: Subgraph, x: Value, axes: list[int]) -> Any:
    if all(g.shape(0)[axis] for axis in axes):
        return _reduce(g, "ReduceMean", x, axes)
    # The kernel gives 0, not NaN, for no elements.
    count = g(
        "ReduceProd", g.cast(g("Gather", g("Shape", x, result=dtypes.int64), axes), dtype_of(x))
    )
    return g("Div", _reduce(g, "ReduceSum", x, axes), count)


@rule(ops.ReduceProduct)
def reduce_product(g: Subgraph, x: Value, axes: list[int]) -> Any:
    if not is_float(x):
        raise NoKernelError("ONNX Runtime's integer product saturates")
    return _reduce(g, "ReduceProd", x, axes)


@rule(ops.AnyOf)
def any_of(g: Subgraph, x: Value, axes: list[int]) -> Any:
    return g.test("Greater", _reduce(g, "ReduceSum", g.cast(x, dtypes.float32), axes), 0)


@rule(ops.AllOf)
def all_of(g: Subgraph, x: Value, axes: list[int]) -> Any:
    return g("Not", any_of(g, g("Not", x), axes))


@rule(ops.ReduceMax, ops.ReduceMin)
def reduce_extremum(g: Subgraph, x: Value, axes: list[int]) -> Any:
    result = _reduce(g, type(g.op).__name__, x, axes)
    if is_float(x):  # The kernels skip NaN.
        return g("Where", any_of(g, g.test("IsNaN", x), axes), np.nan, result)
    if (dtype := spec_of(g.op.result).dtype) == dtype_of(x):
        return result
    # With no elements, the result is the end of the wider dtype's range.
    return g("Clip", result, dtypes.lowest(dtype), dtypes.highest(dtype))


@rule(ops.Argmax)
def argmax(g: Subgraph, x: Value, axis: int) -> Any:
    index = g("ArgMax", x, axis=axis, result=dtypes.int64)
    if not is_float(x):
        return index
    nan = g.test("IsNaN", x)
    first_nan = g("ArgMax", g.cast(nan, dtypes.float32), axis=axis, result=dtypes.int64)
    return g("Where", any_of(g, nan, [axis]), first_nan, index)


@rule(ops.Argsort)
def argsort(g: Subgraph, x: Value, axis: int, descending: bool, stable: bool) -> Any:
    count = g("Gather", g("Shape", x, result=dtypes.int64), [axis])

    def order(keys: Value, largest: bool) -> Any:
        results = [dtype_of(keys), dtypes.int64]
        return g("TopK", keys, count, axis=axis, largest=int(largest), result=results)[1]

    if not is_float(x):
        return order(x, descending)
    # TopK is stable but cannot order NaN: sort without it, then move it to the end.
    nan = g.test("IsNaN", x)
    by_value = order(g("Where", nan, 0, x), descending)
    is_nan = g("GatherElements", g.cast(nan, dtypes.float32), by_value, axis=axis)
    return g("GatherElements", by_value, order(is_nan, False), axis=axis)


@rule(ops.Scan)
def scan(g: Subgraph, x: Value, axis: int, reverse: bool) -> Any:
    if g.op.mode != "sum":
        raise NoKernelError(f"ONNX has no running {g.op.mode}")
    return g("CumSum", x, g.constant(axis, dtypes.int64), reverse=int(reverse))
