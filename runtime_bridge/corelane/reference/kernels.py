"""What each op means, in NumPy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy
from xdsl.ir import SSAValue

from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array, DType
from corelane.ir.ops.base import Role
from corelane.ir.types import spec_of
from corelane.reference import compression, indexing, windows
from corelane.reference.table import NUMPY_PAD_MODES, Kernel, registrar

OP_FAILURES = (ArithmeticError, IndexError, ValueError, MemoryError)
"""What a kernel raises when its operands, not the kernel, are at fault."""

KERNELS: dict[type[ops.Op], Kernel] = {
    ops.Abs: np.abs,
    ops.Round: np.rint,
    ops.Sqrt: np.sqrt,
    ops.Rsqrt: lambda x: 1 / np.sqrt(x),
    ops.Exp: np.exp,
    # NumPy's float32 logarithm is an ulp off at some powers, which shows after a floor.
    ops.Log: lambda x: np.log(x, dtype=np.promote_types(x.dtype, np.float64)),
    ops.Erf: lambda x: scipy.special.erf(x),  # SciPy loads `special` on first use.
    ops.Sin: np.sin,
    ops.Cos: np.cos,
    ops.Tan: np.tan,
    ops.Asin: np.arcsin,
    ops.Acos: np.arccos,
    ops.Atan: np.arctan,
    ops.Sinh: np.sinh,
    ops.Cosh: np.cosh,
    ops.Tanh: np.tanh,
    ops.Asinh: np.arcsinh,
    ops.Acosh: np.arccosh,
    ops.Atanh: np.arctanh,
    ops.Not: np.logical_not,
    ops.Relu: lambda x: np.maximum(x, 0),
    ops.Sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    ops.Silu: lambda x: x / (1 + np.exp(-x)),
    ops.RealPart: lambda z: z.real.copy(),
    ops.ImaginaryPart: lambda z: z.imag.copy(),
    ops.CreateComplex: lambda real, imag: np.stack([real, imag], -1).view(np.complex64)[..., 0],
    ops.Add: np.add,
    ops.Sub: np.subtract,
    ops.Mul: np.multiply,
    ops.Maximum: np.maximum,
    ops.Minimum: np.minimum,
    ops.And: np.logical_and,
    ops.Or: np.logical_or,
    ops.Xor: np.logical_xor,
    ops.BitwiseAnd: np.bitwise_and,
    ops.BitwiseOr: np.bitwise_or,
    ops.BitwiseXor: np.bitwise_xor,
    ops.Equal: np.equal,
    ops.NotEqual: np.not_equal,
    ops.Greater: np.greater,
    ops.Where: np.where,
    ops.GetShape: np.shape,
    ops.Reshape: np.reshape,
    ops.Transpose: np.transpose,
    ops.ExpandDims: np.expand_dims,
    ops.ShrinkDims: np.squeeze,
    ops.BroadcastTo: np.broadcast_to,
    ops.Concat: lambda axis, *inputs: np.concatenate(inputs, axis),
    ops.Tile: np.tile,
    ops.Reverse: np.flip,
    ops.Range: lambda start, stop, step: np.arange(int(start), int(stop), int(step)),
    ops.Slice: indexing.read_slice,
    ops.GatherNd: indexing.gather_nd,
    ops.GatherAlongAxis: indexing.gather_along_axis,
    ops.NonZero: np.argwhere,
    ops.ReduceSum: lambda x, axes: np.sum(x, axes, dtype=x.dtype, keepdims=True),
    ops.ReduceProduct: lambda x, axes: np.prod(x, axes, dtype=x.dtype, keepdims=True),
    ops.ReduceMax: lambda x, axes: x.max(axes, keepdims=True, initial=dtypes.lowest(x.dtype)),
    ops.ReduceMin: lambda x, axes: x.min(axes, keepdims=True, initial=dtypes.highest(x.dtype)),
    ops.AllOf: partial(np.all, keepdims=True),
    ops.AnyOf: partial(np.any, keepdims=True),
    ops.Argmax: partial(np.argmax, keepdims=True),
    ops.Quantize: compression.quantize,
    ops.Dequantize: compression.dequantize,
    ops.BlockwiseShiftScale: compression.blockwise_shift_scale,
    ops.LutToDense: compression.lut_to_dense,
    ops.BuildSparse: compression.build_sparse,
    ops.LutToSparse: compression.lut_to_sparse,
    ops.SparseToDense: np.asarray,
    **dict.fromkeys((ops.Conv2d, ops.Conv3d), windows.conv),
    **dict.fromkeys((ops.ConvTranspose2d, ops.ConvTranspose3d), windows.conv_transpose),
    **dict.fromkeys((ops.SumPool2d, ops.SumPool3d), windows.sum_pool),
    **dict.fromkeys((ops.MaxPool2d, ops.MaxPool3d), windows.max_pool),
    **{kind: indexing.on_a_copy(write) for kind, write in indexing.WRITERS.items()},
}
kernel = registrar(KERNELS)


@kernel(ops.Cast)
def cast(x: Array, *, dtype: DType) -> Array:
    # Through int64, so that negative floats wrap into unsigned types on every processor.
    wraps = x.dtype in dtypes.FLOAT and dtype in dtypes.INTEGER and dtype.itemsize < 4
    return (x.astype(np.int64) if wraps else x).astype(dtype)


@kernel(ops.Gelu)
def gelu(x: Array, *, mode: str) -> Any:
    if mode == "tanh":
        return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + scipy.special.erf(x * 0.5**0.5))


def _check_division(x: Array, y: Array) -> None:
    if x.size and not y.all():
        raise ZeroDivisionError("integer division by zero")
    if x.dtype in dtypes.SIGNED and ((x == dtypes.lowest(x.dtype)) & (y == -1)).any():
        raise OverflowError("integer division overflows")


@kernel(ops.Divide)
def divide(x: Array, y: Array) -> Any:
    if x.dtype not in dtypes.INTEGER:
        return x / y
    _check_division(x, y)
    return (x - np.fmod(x, y)) // y


@kernel(ops.FloorDivide)
def floor_divide(x: Array, y: Array) -> Any:
    if x.dtype not in dtypes.INTEGER:
        return np.floor(x / y)
    _check_division(x, y)
    return x // y


@kernel(ops.Modulo)
def modulo(x: Array, y: Array) -> Any:
    if x.dtype in dtypes.INTEGER:
        _check_division(np.zeros_like(x), y)
    return np.fmod(x, y)


@kernel(ops.Pow)
def power(x: Array, y: Array) -> Any:
    if x.dtype not in dtypes.SIGNED:
        return np.power(x, y)
    reciprocal = np.where(np.abs(x) == 1, np.power(x, y & 1), 0)
    return np.where(y < 0, reciprocal, np.power(x, np.maximum(y, 0)))


@kernel(ops.Pad)
def pad(x: Array, padding: Sequence[int], value: Array, *, mode: str) -> Any:
    widths = list(zip(padding[::2], padding[1::2], strict=True))
    if not widths:
        return x
    if mode == "constant":
        return np.pad(x, widths, constant_values=value)
    return np.pad(x, widths, NUMPY_PAD_MODES[mode])


@kernel(ops.ReduceMean)
def mean(x: Array, axes: tuple[int, ...]) -> Any:
    total = x.sum(axes, keepdims=True)
    return total / (x.size // max(total.size, 1))


@kernel(ops.Argsort)
def argsort(x: Array, axis: int, descending: bool, stable: bool) -> Array:
    if descending:
        x = -x if x.dtype in dtypes.FLOAT else ~x
    return np.argsort(x, axis, kind="stable")


@kernel(ops.Scan)
def scan(x: Array, axis: int, reverse: bool, *, mode: str) -> Any:
    if reverse:
        return np.flip(scan(np.flip(x, axis), axis, False, mode=mode), axis)
    return indexing.COMBINERS[mode].accumulate(x, axis, dtype=x.dtype)


@kernel(ops.Softmax)
def softmax(x: Array, axis: int) -> Any:
    weights = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis, keepdims=True)
    return weights


@kernel(ops.Matmul)
def matmul(x: Array, y: Array) -> Any:
    if y.ndim == 2 and x.ndim > 2 and x.size:
        # One large product is much faster than NumPy's loop over the batch.
        return (x.reshape(-1, x.shape[-1]) @ y).reshape(*x.shape[:-1], y.shape[1])
    return x @ y


def bind(op: ops.Op, function: Kernel | None = None) -> Callable[..., Array]:
    """The op as a function of one array for each operand. `function` replaces its kernel."""
    function = function or KERNELS[type(op)]
    dtype = spec_of(op.result).dtype
    if op.modes:
        function = partial(function, mode=op.mode)
    elif isinstance(op, ops.Cast):
        function = partial(_before_narrowing if op.narrowed else function, dtype=dtype)
    readers = list(map(partial(_reader, op), op.operands, op.roles, op.compute_dtypes))
    narrowed = op.narrowed

    def run(*operands: Array, **options: Any) -> Array:
        result = function(*[read(x) for read, x in zip(readers, operands, strict=True)], **options)
        return _narrow(np.asarray(result), dtype) if narrowed else np.asanyarray(result, dtype)

    return run


def _reader(op: ops.Op, operand: SSAValue, role: Role, dtype: DType) -> Callable[[Array], Any]:
    """The conversion of an operand's array to what the kernel takes."""
    if role in (Role.SETTING, Role.SIZES):
        return lambda x: tuple(x.tolist()) if x.ndim else x.item()
    if isinstance(op, ops.Compression):
        return np.asanyarray  # These kernels widen for themselves, and take sparse subclasses.
    return np.asarray if dtype == spec_of(operand).dtype else lambda x: x.astype(dtype)


def _before_narrowing(x: Array, *, dtype: DType) -> Array:
    """Replace NaN and inf, which fit no integer type and so do not count as an overflow.

    Models cast them and then mask the result, as T5 does with `log(0)`.
    """
    is_undefined = x.dtype in dtypes.FLOAT and dtype in dtypes.INTEGER
    return np.where(np.isfinite(x), x, dtypes.lowest(dtype)) if is_undefined else x


def _narrow(values: Array, dtype: DType) -> Array:
    try:
        return dtypes.narrow_exactly(values, dtype)
    except OverflowError as error:
        raise OverflowError(dtypes.overflow_message(error)) from None


def evaluate(op: ops.Op, operands: Sequence[Array]) -> Array:
    """The op's result for these operands. It may raise any of `OP_FAILURES`."""
    with np.errstate(all="ignore"):
        return bind(op)(*operands)
