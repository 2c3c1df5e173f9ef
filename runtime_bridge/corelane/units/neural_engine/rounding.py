"""Rounding to fp16, while keeping the dtype."""

import numpy as np

from corelane.ir import dtypes
from corelane.ir.dtypes import Array

_CHUNK = 1 << 14
_EXPONENT, _SIGN = np.uint32(0x7F800000), np.uint32(0x80000000)
_SMALLEST_NORMAL, _BEYOND_LARGEST = np.float32(2**-14), np.float32(2**16)


def is_rounded(dtype: dtypes.DType) -> bool:
    """Integers stay exact, and doubles never reach the engine."""
    return dtype in (dtypes.float32, dtypes.bfloat16)


def to_half(values: Array) -> Array:
    """The nearest fp16 values, with inf beyond 65,504."""
    if not is_rounded(values.dtype):
        return values
    round_in_place(result := np.array(values, order="C"))
    return result


def narrowed_to_half(values: Array) -> Array:
    """`to_half`, but float32 becomes float16, which takes half the memory."""
    with np.errstate(all="ignore"):
        return values.astype(np.float16) if values.dtype == dtypes.float32 else to_half(values)


def round_in_place(values: Array) -> None:
    """`to_half` for a contiguous array."""
    with np.errstate(all="ignore"):
        if values.dtype == dtypes.float32 and values.size >= 1024:
            flat = values.reshape(-1)
            for start in range(0, flat.size, _CHUNK):
                _round(flat[start : start + _CHUNK])
        elif is_rounded(values.dtype):
            values[...] = values.astype(np.float16)


def _round(x: Array) -> None:
    """As two casts would, but several times as fast: NumPy casts fp16 one element at a time.

    Adding a number whose last bit is worth fp16's last bit makes float32 drop the bits below it.
    """
    bits = x.view(np.uint32)
    sign, shift = bits & _SIGN, (bits & _EXPONENT).view(np.float32)
    np.clip(shift, _SMALLEST_NORMAL, _BEYOND_LARGEST, out=shift)
    shift *= np.float32(1.5 * 2**13)
    x += shift
    x -= shift
    # 65,536 and beyond overflow float32 on the way up.
    x *= np.float32(2.0**112)
    x *= np.float32(2.0**-112)
    bits |= sign
