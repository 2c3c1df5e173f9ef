"""How integers and floats are encoded, by exact arithmetic, since the dialect has no bit cast."""

import ml_dtypes
import numpy as np

from corelane.ir import dtypes
from corelane.ir.builder.composites import built_in
from corelane.ir.builder.core import Tensor, constant
from corelane.ir.builder.elementwise import isinf, maximum, signbit, where, widen
from corelane.ir.dtypes import DType


def wrap(x: Tensor, dtype: DType) -> Tensor:
    """The low bits of an integer, as the integer `dtype`. On Apple's runtime, a cast saturates."""
    if x.dtype == dtype:
        return x
    half = 2 ** (8 * dtype.itemsize - 1)
    is_sign = x.dtype in dtypes.SIGNED and x.dtype.itemsize == dtype.itemsize
    has_top_bit, rest = x < 0 if is_sign else (x & half) != 0, (x & (half - 1)).astype(dtype)
    return where(has_top_bit, rest + (-half if dtype in dtypes.SIGNED else half), rest)


def _steps(dtype: DType) -> list[int]:
    """Powers of two, largest first, that add up to any exponent of the dtype."""
    largest = np.finfo(dtype).maxexp // 2
    return [largest, *(largest >> shift for shift in range(largest.bit_length()))]


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """Exact if the result is representable, which a unit's `pow` need not be."""
    left = abs(exponent)
    for step in _steps(x.dtype):
        factor = where(exponent < 0, constant(2.0**-step, x.dtype), 2.0**step)
        x, left = where(left >= step, x * factor, x), where(left >= step, left - step, left)
    return x


@built_in
def binary_exponent(x: Tensor) -> Tensor:
    """`floor(log2(abs(x)))` as int32, exactly, for finite floats other than 0."""
    size, exponent = abs(widen(x)), constant(0, dtypes.int32)
    for step in _steps(size.dtype):
        is_large, is_small = size >= 2.0**step, size < 2.0 ** (1 - step)
        size = where(is_large, size * 2.0**-step, where(is_small, size * 2.0**step, size))
        exponent += (is_large.astype(dtypes.int32) - is_small.astype(dtypes.int32)) * step
    return exponent


@built_in
def scale_by_exponent(x: Tensor, exponent: Tensor) -> Tensor:
    """`x * 2 ** exponent` for floats and int32 exponents, with no overflow on the way."""
    return _times_power_of_two(widen(x), exponent).astype(x.dtype)


def _integer_for(dtype: DType) -> DType:
    return dtypes.int64 if dtype.itemsize == 8 else dtypes.int32


@built_in
def float_to_bits(x: Tensor, *, format: str) -> Tensor:
    """The encoding of `x`, which is not NaN, in the float dtype named `format`.

    The result is int32, or int64 for float64. Its sign is the sign bit.
    """
    dtype = dtypes.BY_NAME[format]
    info, integer, size = ml_dtypes.finfo(dtype), _integer_for(dtype), abs(widen(x))
    exponent = where(isinf(size), info.maxexp, maximum(binary_exponent(size), info.minexp))
    significand = where(isinf(size), 2**info.nmant, scale_by_exponent(size, info.nmant - exponent))
    bits = (exponent - info.minexp).astype(integer) * 2**info.nmant + significand.astype(integer)
    return where(signbit(widen(x)), bits + -(2 ** (info.bits - 1)), bits)


@built_in
def float_from_bits(bits: Tensor, *, format: str) -> Tensor:
    """The inverse of `float_to_bits`, as float32, or as float64 for that format."""
    dtype = dtypes.BY_NAME[format]
    info, wide = ml_dtypes.finfo(dtype), dtypes.float64 if dtype.itemsize == 8 else dtypes.float32
    field = maximum((bits & (2 ** (info.bits - 1) - 1)) // 2**info.nmant - 1, 0)
    significand = (bits & (2 ** (info.bits - 1) - 1)) - field * 2**info.nmant
    exponent = field.astype(dtypes.int32) + (info.minexp - info.nmant)
    size = scale_by_exponent(significand.astype(wide), exponent)
    special = where(significand == 2**info.nmant, constant(np.inf, wide), np.nan)
    size = where(size > float(info.max), special, size)
    return size * where(bits < 0, constant(-1, wide), 1)
