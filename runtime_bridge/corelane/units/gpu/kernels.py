"""Each op in MLX. Kernels take their operands as the reference kernels do."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np

from corelane.ir import dtypes, ops
from corelane.reference.table import NUMPY_PAD_MODES, Kernel, registrar
from corelane.units.gpu import compression, indexing, windows
from corelane.units.gpu.arrays import device_dtype
from corelane.units.gpu.checks import fail_if

KERNELS: dict[type[ops.Op], Kernel] = {
    ops.Cast: lambda x: x,  # Every kernel's result is cast to the op's dtype.
    ops.Abs: mx.abs,
    ops.Round: mx.round,
    ops.Sqrt: mx.sqrt,
    ops.Rsqrt: mx.rsqrt,
    ops.Log: mx.log,
    ops.Sin: mx.sin,
    ops.Cos: mx.cos,
    ops.Tan: mx.tan,
    ops.Asin: mx.arcsin,
    ops.Acos: mx.arccos,
    ops.Atan: mx.arctan,
    ops.Sinh: mx.sinh,
    ops.Cosh: mx.cosh,
    ops.Tanh: mx.tanh,
    ops.Asinh: mx.arcsinh,
    ops.Acosh: mx.arccosh,
    ops.Atanh: mx.arctanh,
    ops.Not: mx.logical_not,
    ops.Relu: lambda x: mx.maximum(x, 0),
    ops.Sigmoid: mx.sigmoid,
    ops.Silu: lambda x: x * mx.sigmoid(x),
    ops.RealPart: mx.real,
    ops.ImaginaryPart: mx.imag,
    ops.Add: mx.add,
    ops.Sub: mx.subtract,
    ops.Mul: mx.multiply,
    ops.Maximum: mx.maximum,
    ops.Minimum: mx.minimum,
    ops.And: mx.logical_and,
    ops.Or: mx.logical_or,
    ops.Xor: mx.not_equal,
    ops.BitwiseAnd: mx.bitwise_and,
    ops.BitwiseOr: mx.bitwise_or,
    ops.BitwiseXor: mx.bitwise_xor,
    ops.Equal: mx.equal,
    ops.NotEqual: mx.not_equal,
    ops.Greater: mx.greater,
    ops.Where: mx.where,
    ops.Matmul: mx.matmul,
    ops.Softmax: mx.softmax,
    ops.Reshape: mx.reshape,
    ops.Transpose: mx.transpose,
    ops.ExpandDims: mx.expand_dims,
    ops.ShrinkDims: mx.squeeze,
    ops.BroadcastTo: mx.broadcast_to,
    ops.Concat: lambda axis, *inputs: mx.concatenate(list(inputs), axis),
    ops.Tile: mx.tile,
    ops.Reverse: indexing.reverse,
    ops.Slice: indexing.read_slice,
    ops.SliceUpdate: indexing.slice_update,
    ops.GatherNd: indexing.gather_nd,
    ops.ScatterNd: indexing.scatter_nd,
    ops.GatherAlongAxis: indexing.gather_along_axis,
    ops.ScatterAlongAxis: indexing.scatter_along_axis,
    ops.ReduceSum: partial(mx.sum, keepdims=True),
    ops.ReduceProduct: partial(mx.prod, keepdims=True),
    ops.ReduceMax: partial(mx.max, keepdims=True),
    ops.ReduceMin: partial(mx.min, keepdims=True),
    ops.AllOf: partial(mx.all, keepdims=True),
    ops.AnyOf: partial(mx.any, keepdims=True),
    ops.Quantize: compression.quantize,
    ops.Dequantize: compression.dequantize,
    ops.BlockwiseShiftScale: compression.blockwise_shift_scale,
    **dict.fromkeys((ops.Conv2d, ops.Conv3d), windows.conv),
    **dict.fromkeys((ops.ConvTranspose2d, ops.ConvTranspose3d), windows.conv_transpose),
    **dict.fromkeys((ops.SumPool2d, ops.SumPool3d), windows.sum_pool),
    **dict.fromkeys((ops.MaxPool2d, ops.MaxPool3d), windows.max_pool),
}
kernel = registrar(KERNELS)


def _is_float(x: mx.array) -> bool:
    return device_dtype(x) in dtypes.FLOAT


@kernel(ops.Exp)
def exp(x: mx.array) -> mx.array:
    if not _is_float(x):
        return mx.exp(x)
    # On a CPU, MLX's own is inf from 88, though float32 has room up to 88.7.
    y = mx.exp(mx.where(is_large := x > 80, x / 2, x))
    return mx.where(is_large, y * y, y)


@kernel(ops.Erf)
def erf(x: mx.array) -> mx.array:
    # MLX's own is only accurate in absolute terms, which near 0 is not at all.
    square = x * x
    series = x * (2 / math.sqrt(math.pi)) * (1 - square * (1 / 3 - square / 10))
    return mx.where(square < 0.01, series, mx.erf(x))


@kernel(ops.Gelu)
def gelu(x: mx.array, *, mode: str) -> mx.array:
    if mode == "tanh":
        return 0.5 * x * (1 + mx.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + mx.erf(x * math.sqrt(0.5)))


def _truncating_divmod(x: mx.array, y: mx.array, *, may_overflow: bool = False) -> tuple[Any, Any]:
    wrong = mx.array(y == 0)
    fail_if(wrong, "integer division by zero")
    if device_dtype(x) in dtypes.SIGNED:
        overflow = mx.equal(x, mx.array(dtypes.lowest(device_dtype(x)), x.dtype)) & mx.equal(y, -1)
        if not may_overflow:
            fail_if(overflow, "integer division overflows")
        wrong = wrong | overflow
    y = mx.where(wrong, 1, y)
    # Whichever way `//` rounds on this device, a remainder against the sign of `x` undoes it.
    quotient = x // y
    rest = x - quotient * y
    quotient += mx.not_equal(rest, 0) & mx.not_equal(rest < 0, x < 0)
    return quotient, x - quotient * y


@kernel(ops.Divide)
def divide(x: mx.array, y: mx.array) -> Any:
    return _truncating_divmod(x, y)[0] if device_dtype(x) in dtypes.INTEGER else x / y


@kernel(ops.FloorDivide)
def floor_divide(x: mx.array, y: mx.array) -> Any:
    if _is_float(x):
        return mx.floor(x / y)
    quotient, rest = _truncating_divmod(x, y)
    return quotient - (mx.not_equal(rest, 0) & mx.not_equal(rest < 0, y < 0))


@kernel(ops.Modulo)
def modulo(x: mx.array, y: mx.array) -> Any:
    if not _is_float(x):
        return _truncating_divmod(x, y, may_overflow=True)[1]
    rest = mx.remainder(mx.abs(x), mx.abs(y))
    return mx.where(1 / x < 0, -rest, rest)


@kernel(ops.Pow)
def power(x: mx.array, y: mx.array) -> mx.array:
    if device_dtype(x) not in dtypes.SIGNED:
        return mx.power(x, y)
    reciprocal = mx.where(mx.equal(mx.abs(x), 1), mx.power(x, y & 1), 0)
    return mx.where(y < 0, reciprocal, mx.power(x, mx.maximum(y, 0)))


@kernel(ops.Range)
def range_(start: Any, stop: Any, step: Any) -> mx.array:
    steps = range(int(start), int(stop), int(step))
    return mx.arange(len(steps)) * steps.step + steps.start


@kernel(ops.Pad)
def pad(x: mx.array, padding: Sequence[int], value: mx.array, *, mode: str) -> mx.array:
    widths = list(zip(padding[::2], padding[1::2], strict=True))
    if mode == "constant":
        return mx.pad(x, widths, constant_values=value)
    for axis, width in enumerate(widths):
        if any(width):
            x = mx.take(
                x, mx.array(np.pad(np.arange(x.shape[axis]), width, NUMPY_PAD_MODES[mode])), axis
            )
    return x


@kernel(ops.ReduceMean)
def mean(x: mx.array, axes: Sequence[int]) -> mx.array:
    # MLX's own multiplies by the reciprocal of the count, so the mean of seven 3s is not 3.
    total = mx.sum(x, axes, keepdims=True)
    return total / (x.size // total.size)


@kernel(ops.Argmax)
def argmax(x: mx.array, axis: int) -> mx.array:
    index = mx.argmax(x, axis, keepdims=True)
    if not _is_float(x):
        return index
    nan = mx.isnan(x)
    return mx.where(nan.any(axis, keepdims=True), mx.argmax(nan, axis, keepdims=True), index)


@kernel(ops.Argsort)
def argsort(x: mx.array, axis: int, descending: bool, stable: bool) -> mx.array:
    return mx.argsort((-x if _is_float(x) else ~x) if descending else x, axis)


@kernel(ops.Scan)
def scan(x: mx.array, axis: int, reverse: bool, *, mode: str) -> Any:
    function: Any = {"sum": mx.cumsum, "product": mx.cumprod, "max": mx.cummax, "min": mx.cummin}
    return function[mode](x, axis, reverse=reverse)
