"""Elementwise functions, under NumPy's names."""

from collections.abc import Callable

import numpy as np

from corelane.ir import dtypes, ops
from corelane.ir.builder.composites import composite
from corelane.ir.builder.core import Tensor, TensorLike, alike, binary, emit


def _unary(kind: type[ops.Op]) -> Callable[[Tensor], Tensor]:
    def function(x: Tensor) -> Tensor:
        return emit(kind, x)

    function.__doc__ = kind.__doc__
    return function


sqrt, rsqrt, exp, log, erf = map(_unary, (ops.Sqrt, ops.Rsqrt, ops.Exp, ops.Log, ops.Erf))
sin, cos, tan, sinh, cosh = map(_unary, (ops.Sin, ops.Cos, ops.Tan, ops.Sinh, ops.Cosh))
asin, acos, atan, tanh = map(_unary, (ops.Asin, ops.Acos, ops.Atan, ops.Tanh))
asinh, acosh, atanh, rint = map(_unary, (ops.Asinh, ops.Acosh, ops.Atanh, ops.Round))
relu, sigmoid, silu = map(_unary, (ops.Relu, ops.Sigmoid, ops.Silu))
real, imag = map(_unary, (ops.RealPart, ops.ImaginaryPart))


def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return emit(ops.Gelu, x, mode=None if approximate == "none" else approximate)


def make_complex(real: Tensor, imag: Tensor) -> Tensor:
    """Complex numbers from two float32 tensors of one shape."""
    return emit(ops.CreateComplex, real, imag)


def widen(x: Tensor) -> Tensor:
    """Half precision as float32, and any other dtype as it is."""
    return x.astype(dtypes.accumulator(x.dtype))


def where(condition: Tensor, x: TensorLike, y: TensorLike) -> Tensor:
    return emit(ops.Where, condition, *alike(x, y))


def maximum(x: TensorLike, y: TensorLike) -> Tensor:
    x, y = alike(x, y)
    return x | y if x.dtype == dtypes.bool_ else emit(ops.Maximum, x, y)


def minimum(x: TensorLike, y: TensorLike) -> Tensor:
    x, y = alike(x, y)
    return x & y if x.dtype == dtypes.bool_ else emit(ops.Minimum, x, y)


def clip(x: Tensor, low: TensorLike | None, high: TensorLike | None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def fmod(x: TensorLike, y: TensorLike) -> Tensor:
    """The remainder with the sign of `x`; `%` gives the one with the sign of `y`."""
    return binary(ops.Modulo, x, y)


def divide(x: TensorLike, y: TensorLike) -> Tensor:
    """`x / y`, rounded toward zero for integers."""
    return binary(ops.Divide, x, y)


def isnan(x: Tensor) -> Tensor:
    return x != x


def isinf(x: Tensor) -> Tensor:
    return abs(x) == np.inf


def signbit(x: Tensor) -> Tensor:
    """Whether `x` is negative, counting -0.0. The sign of a NaN cannot be seen."""
    return (x < 0) | (1 / x < 0) if x.dtype in dtypes.FLOAT else x < 0


@composite
def floor(x: Tensor) -> Tensor:
    nearest = rint(x)
    return where(nearest > x, nearest - 1, nearest)


@composite
def ceil(x: Tensor) -> Tensor:
    return -floor(-x)


def trunc(x: Tensor) -> Tensor:
    return where(x < 0, ceil(x), floor(x))


@composite
def log1p(x: Tensor) -> Tensor:
    return where(abs(x) < 0.5, 2 * atanh(x / (x + 2)), log(1 + x))


@composite
def expm1(x: Tensor) -> Tensor:
    power = exp(x)
    return where(abs(x) < 1, tanh(x / 2) * (power + 1), power - 1)
