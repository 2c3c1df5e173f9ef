"""Each op as ONNX nodes.

A rule gets the segment, then the operands: constant ones as Python values and sizes as int64.
Where ONNX Runtime's kernel differs from the op, the rule says how, and makes up for it.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from onnx_ir import Value

from corelane.ir import dtypes, ops
from corelane.ir.builder.indexing import END
from corelane.ir.types import normalize_axis, spec_of
from corelane.passes.rewrite import setting
from corelane.units.cpu.onnx_graph import NoKernelError, dtype_of
from corelane.units.cpu.segment import Segment

Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)


def _node(op_type: str, **attributes: Any) -> Rule:
    return lambda g, *inputs: g(op_type, *inputs, **attributes)


_SAME_NAME = (
    *(ops.Abs, ops.Round, ops.Sqrt, ops.Exp, ops.Log, ops.Erf, ops.Not, ops.Relu, ops.Tanh),
    *(ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Sinh, ops.Cosh),
    *(ops.Asinh, ops.Acosh, ops.Atanh, ops.Add, ops.Sub, ops.Mul, ops.And, ops.Or, ops.Xor),
    *(ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor, ops.Tile),
)

RULES: dict[type[ops.Op], Rule] = {
    **{kind: _node(kind.__name__) for kind in _SAME_NAME},
    ops.Cast: lambda g, x: x,  # Every rule's result is cast to the op's dtype.
    ops.Rsqrt: lambda g, x: g("Reciprocal", g("Sqrt", x)),
    # The Sigmoid kernel flushes small results to 0, which a later log or division would expose.
    ops.Sigmoid: lambda g, x: g("Reciprocal", g("Add", g("Exp", g("Neg", x)), 1)),
    ops.Silu: lambda g, x: g("Mul", x, g("Sigmoid", x)),
    ops.Gelu: lambda g, x: g("Gelu", x, approximate=g.op.mode),
    ops.Equal: lambda g, x, y: g.test("Equal", x, y),
    ops.NotEqual: lambda g, x, y: g("Not", g.test("Equal", x, y)),
    ops.Greater: lambda g, x, y: g.test("Greater", x, y),
    ops.GetShape: lambda g, x: g("Shape", x, result=dtypes.int64),
    ops.Transpose: lambda g, x, order: g("Transpose", x, perm=order) if order else x,
    ops.ExpandDims: lambda g, x, axes: g("Unsqueeze", x, axes) if axes else x,
    ops.ShrinkDims: lambda g, x, axes: g("Squeeze", x, axes) if axes else x,
    ops.BroadcastTo: _node("Expand"),
    ops.Concat: lambda g, axis, *inputs: g("Concat", *inputs, axis=axis),
    ops.Range: _node("Range"),
    ops.GatherAlongAxis: lambda g, x, indices, axis: g("GatherElements", x, indices, axis=axis),
    ops.Softmax: lambda g, x, axis: g("Softmax", x, axis=axis),
}


def rule(*kinds: type[ops.Op]) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def _is_float(x: Value) -> bool:
    return dtype_of(x) in dtypes.FLOAT


# Arithmetic


@rule(ops.Maximum, ops.Minimum)
def extremum(g: Segment, x: Value, y: Value) -> Any:
    return g("Max" if isinstance(g.op, ops.Maximum) else "Min", x, y)


@rule(ops.Where)
def where(g: Segment, condition: Value, x: Value, y: Value) -> Any:
    """The kernel turns a -0.0 from its first choice into 0.0."""

    def may_be_negative_zero(choice: Value) -> bool:
        known = g.known(choice)
        return _is_float(choice) and (known is None or np.signbit(known[known == 0]).any())

    if not may_be_negative_zero(x):
        return g("Where", condition, x, y)
    otherwise = g("Not", condition)
    if not may_be_negative_zero(y):
        return g("Where", otherwise, y, x)
    return g("Mul", g("Where", otherwise, 1, x), g("Where", condition, 1, y))


def _safe_divisor(g: Segment, x: Value, y: Value) -> Any:
    """The lowest integer over -1 would kill the process, so it never reaches the kernel."""
    known = g.known(y)
    if known is not None and (known > 0).all():
        return y
    wrong = g.test("Equal", y, 0)
    g.fail_if(wrong, "integer division by zero")
    dtype = dtype_of(x) if g.op.narrowed else spec_of(g.op.result).dtype
    if dtype in dtypes.SIGNED:
        overflow = g("And", g.test("Equal", x, dtypes.lowest(dtype)), g.test("Equal", y, -1))
        if not isinstance(g.op, ops.Modulo):
            g.fail_if(overflow, "integer division overflows")
        wrong = g("Or", wrong, overflow)
    return g("Where", wrong, 1, y)


@rule(ops.Divide)
def divide(g: Segment, x: Value, y: Value) -> Any:
    return g("Div", x, y if _is_float(x) else _safe_divisor(g, x, y))


@rule(ops.FloorDivide)
def floor_divide(g: Segment, x: Value, y: Value) -> Any:
    if _is_float(x):
        return g("Floor", g("Div", x, y))
    y = _safe_divisor(g, x, y)
    quotient = g("Div", x, y)
    is_inexact = g("Not", g.test("Equal", g("Mul", quotient, y), x))
    signs_differ = g("Xor", g.test("Less", x, 0), g.test("Less", y, 0))
    return g("Sub", quotient, g.cast(g("And", is_inexact, signs_differ), dtype_of(x)))


@rule(ops.Modulo)
def modulo(g: Segment, x: Value, y: Value) -> Any:
    if _is_float(x):
        return g("Mod", x, y, fmod=1)
    # Mod would go through doubles, and lose the low bits of large integers.
    y = _safe_divisor(g, x, y)
    return g("Sub", x, g("Mul", g("Div", x, y), y))


@rule(ops.Pow)
def power(g: Segment, x: Value, y: Value) -> Any:
    if not _is_float(x):
        raise NoKernelError("ONNX Runtime raises integers to a power in floating point")
    return g("Pow", x, y)


@rule(ops.Matmul)
def matmul(g: Segment, x: Value, y: Value) -> Any:
    transpose = g.fusable(1, ops.Transpose)
    if transpose and setting(transpose, "permutation") == [1, 0] and dtype_of(x) == dtypes.float32:
        # Left to itself, ONNX Runtime would store a transposed copy of the weight.
        weight = g.cast(g.value(transpose.operands[0]), dtype_of(x))
        return g("FusedMatMul", x, weight, transB=1, domain="com.microsoft")
    return g("MatMul", x, y)


# Shapes and indexing


@rule(ops.Reshape)
def reshape(g: Segment, x: Value, shape: Value) -> Any:
    known = g.known(shape)
    # Without `allowzero` a 0 means "as in the input", but with it the optimiser does less.
    return g("Reshape", x, shape, allowzero=int(known is None or not known.all()))


@rule(ops.Reverse)
def reverse(g: Segment, x: Value, axes: list[int]) -> Any:
    count = len(axes)
    return g("Slice", x, [-1] * count, [-END - 1] * count, axes, [-1] * count) if axes else x


@rule(ops.Pad)
def pad(g: Segment, x: Value, padding: Value, value: Value) -> Any:
    rank = len(g.shape(0))
    befores_then_afters = [*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)]
    mode = {"replicate": "edge", "circular": "wrap"}.get(str(g.op.mode), g.op.mode)
    return g("Pad", x, g("Gather", padding, befores_then_afters), value, mode=mode)


def _partial_axes(g: Segment, strides: list[int]) -> list[int]:
    starts, ends = map(ops.known_elements, g.op.operands[1:3])
    bounds = zip(g.shape(0), starts, ends, strides, strict=True)
    return [
        axis
        for axis, (n, start, end, stride) in enumerate(bounds)
        if start != 0 or end is None or end < (END if n is None else n) or stride != 1
    ]


def _pick(g: Segment, vector: Value, axes: list[int]) -> Any:
    known = g.known(vector)
    return g("Gather", vector, axes) if known is None else known[axes].tolist()


@rule(ops.Slice)
def read_slice(g: Segment, x: Value, starts: Value, ends: Value, strides: list[int]) -> Any:
    if not (axes := _partial_axes(g, strides)):
        return x
    steps = [strides[axis] for axis in axes]
    return g("Slice", x, _pick(g, starts, axes), _pick(g, ends, axes), axes, steps)


@rule(ops.SliceUpdate)
def slice_update(
    g: Segment, x: Value, starts: Value, ends: Value, strides: list[int], update: Value
) -> Any:
    """ONNX has no such op: scatter to a grid of the slice's coordinates."""
    depth = max(_partial_axes(g, strides), default=0) + 1
    if not strides:
        return update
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
    coordinates = g("Concat", *(g("Expand", line, grid) for line in lines), axis=-1)
    return g("ScatterND", x, coordinates, update)


@rule(ops.GatherNd)
def gather_nd(g: Segment, x: Value, indices: Value) -> Any:
    if g.shape(1)[-1] == 1:
        return g("Gather", x, g("Squeeze", indices, [-1]))
    return g("GatherND", x, g.cast(indices, dtypes.int64))


@rule(ops.ScatterNd)
def scatter_nd(g: Segment, x: Value, indices: Value, updates: Value) -> Any:
    return g("ScatterND", x, g.cast(indices, dtypes.int64), updates)


@rule(ops.ScatterAlongAxis)
def scatter_along_axis(g: Segment, x: Value, indices: Value, updates: Value, axis: int) -> Any:
    if g.op.mode in ("max", "min") and _is_float(x):
        raise NoKernelError(f"ONNX Runtime's scatter by {g.op.mode} loses NaN")
    reduction = "none" if g.op.mode == "update" else g.op.mode
    return g("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)


@rule(ops.NonZero)
def non_zero(g: Segment, x: Value) -> Any:
    if not g.shape(0):
        raise NoKernelError("ONNX Runtime's NonZero treats a scalar as a vector")
    return g("Transpose", g("NonZero", g.cast(x, dtypes.bool_), result=dtypes.int64), perm=[1, 0])


# Reductions


def _reduce(g: Segment, op_type: str, x: Value, axes: list[int]) -> Any:
    # With an empty operand, the kernels take a negative axis for one that is not reduced.
    axes = [normalize_axis(axis, len(g.shape(0))) for axis in axes]
    return g(op_type, x, axes) if axes else x


@rule(ops.ReduceSum)
def reduce_sum(g: Segment, x: Value, axes: list[int]) -> Any:
    if _is_float(x):
        return _reduce(g, "ReduceSum", x, axes)
    if spec_of(g.op.result).dtype.itemsize == 8:
        raise NoKernelError("ONNX Runtime sums 64-bit integers inexactly")
    # In int32 the kernel saturates, where the op wraps.
    return _reduce(g, "ReduceSum", g.cast(x, dtypes.int64), axes)


@rule(ops.ReduceMean)
def reduce_mean(g: Segment, x: Value, axes: list[int]) -> Any:
    if all(g.shape(0)[axis] for axis in axes):
        return _reduce(g, "ReduceMean", x, axes)
    # The kernel gives 0, not NaN, for no elements.
    count = g(
        "ReduceProd", g.cast(g("Gather", g("Shape", x, result=dtypes.int64), axes), dtype_of(x))
    )
    return g("Div", _reduce(g, "ReduceSum", x, axes), count)


@rule(ops.ReduceProduct)
def reduce_product(g: Segment, x: Value, axes: list[int]) -> Any:
    if not _is_float(x):
        raise NoKernelError("ONNX Runtime's integer product saturates")
    return _reduce(g, "ReduceProd", x, axes)


@rule(ops.AnyOf)
def any_of(g: Segment, x: Value, axes: list[int]) -> Any:
    return g.test("Greater", _reduce(g, "ReduceSum", g.cast(x, dtypes.float32), axes), 0)


@rule(ops.AllOf)
def all_of(g: Segment, x: Value, axes: list[int]) -> Any:
    return g("Not", any_of(g, g("Not", x), axes))


@rule(ops.ReduceMax, ops.ReduceMin)
def reduce_extremum(g: Segment, x: Value, axes: list[int]) -> Any:
    result = _reduce(g, type(g.op).__name__, x, axes)
    # The kernels skip NaN.
    return (
        g("Where", any_of(g, g.test("IsNaN", x), axes), np.nan, result) if _is_float(x) else result
    )


@rule(ops.Argmax)
def argmax(g: Segment, x: Value, axis: int) -> Any:
    index = g("ArgMax", x, axis=axis, result=dtypes.int64)
    if not _is_float(x):
        return index
    nan = g.test("IsNaN", x)
    first_nan = g("ArgMax", g.cast(nan, dtypes.float32), axis=axis, result=dtypes.int64)
    return g("Where", any_of(g, nan, [axis]), first_nan, index)


@rule(ops.Argsort)
def argsort(g: Segment, x: Value, axis: int, descending: bool, stable: bool) -> Any:
    count = g("Gather", g("Shape", x, result=dtypes.int64), [axis])

    def order(keys: Value, largest: bool) -> Any:
        results = [dtype_of(keys), dtypes.int64]
        return g("TopK", keys, count, axis=axis, largest=int(largest), result=results)[1]

    if not _is_float(x):
        return order(x, descending)
    # TopK is stable but cannot order NaN: sort without it, then move it to the end.
    nan = g.test("IsNaN", x)
    by_value = order(g("Where", nan, 0, x), descending)
    is_nan = g("GatherElements", g.cast(nan, dtypes.float32), by_value, axis=axis)
    return g("GatherElements", by_value, order(is_nan, False), axis=axis)


@rule(ops.Scan)
def scan(g: Segment, x: Value, axis: int, reverse: bool) -> Any:
    if g.op.mode != "sum":
        raise NoKernelError(f"ONNX has no running {g.op.mode}")
    return g("CumSum", x, g.constant(axis, dtypes.int64), reverse=int(reverse))


# Convolutions and pools


def _unpadded(g: Segment, x: Value, fill: float, limit: list[int] | None = None) -> tuple[Any, Any]:
    """The input before a `pad` of its spatial axes with `fill`, and that padding as ONNX's."""
    none = x, [0] * (2 * len(g.shape(0)) - 4)
    pad = g.fusable(0, ops.Pad)
    if pad is None or pad.mode != "constant" or g.module.constant_value(pad.operands[2]) != fill:
        return none
    amounts = ops.known_elements(pad.operands[1])
    pads = amounts[4::2] + amounts[5::2]
    if amounts[:4] != [0] * 4 or None in pads:
        return none
    if limit and any((n or 0) >= k for n, k in zip(pads, 2 * limit, strict=True)):
        return none
    return g.cast(g.value(pad.operands[0]), dtype_of(x)), pads


@rule(ops.Conv2d, ops.Conv3d)
def conv(
    g: Segment, x: Value, weight: Value, stride: list[int], dilation: list[int], groups: int
) -> Any:
    x, pads = _unpadded(g, x, 0)
    return g("Conv", x, weight, strides=stride, dilations=dilation, group=groups, pads=pads)


@rule(ops.ConvTranspose2d, ops.ConvTranspose3d)
def conv_transpose(
    g: Segment,
    x: Value,
    weight: Value,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    output_padding: list[int],
    groups: int,
) -> Any:
    geometry = {"strides": stride, "pads": 2 * padding, "dilations": dilation}
    return g("ConvTranspose", x, weight, **geometry, output_padding=output_padding, group=groups)


@rule(ops.SumPool2d, ops.SumPool3d)
def sum_pool(
    g: Segment, x: Value, window: list[int], stride: list[int], dilation: list[int]
) -> Any:
    mean = g("AveragePool", x, kernel_shape=window, strides=stride, dilations=dilation)
    return g("Mul", mean, math.prod(window))


@rule(ops.MaxPool2d, ops.MaxPool3d)
def max_pool(
    g: Segment, x: Value, window: list[int], stride: list[int], dilation: list[int], ceil_mode: bool
) -> Any:
    x, pads = _unpadded(g, x, dtypes.lowest(dtype_of(x)), limit=window)
    geometry = {"kernel_shape": window, "strides": stride, "dilations": dilation, "pads": pads}
    largest = g("MaxPool", x, **geometry)
    if not _is_float(x):
        return largest
    # The kernel skips NaN, and starts from the lowest finite number rather than from -inf.
    kind = g(
        "Add",
        g.cast(g.test("Greater", x, -np.inf), dtype_of(x)),
        g("Mul", g.cast(g.test("IsNaN", x), dtype_of(x)), 2),
    )
    worst = g("MaxPool", kind, **geometry)
    return g(
        "Where",
        g.test("Greater", worst, 1),
        np.nan,
        g("Where", g.test("Greater", worst, 0), largest, -np.inf),
    )
