"""The C++ names of dtypes and numbers."""

from typing import Any

import numpy as np

from corelane.ir import dtypes
from corelane.ir.dtypes import DType

STORAGE_TYPES: dict[DType, str] = {
    dtypes.bool_: "u8",
    dtypes.bfloat16: "bf16",
    **{dtype: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in dtypes.REAL - {dtypes.bfloat16}},
}
"""The dtypes that generated code computes with, and the type of each one in memory."""

ELEMENTS: dict[DType, str] = {
    dtypes.float32: "Float32",
    dtypes.float16: "Float16",
    dtypes.bfloat16: "BFloat16",
    dtypes.float8_e4m3fn: "Minifloat<4, 3>",
    dtypes.float8_e5m2: "Minifloat<5, 2>",
    dtypes.float4_e2m1fn: "Minifloat<2, 1>",
    dtypes.float8_e8m0fnu: "PowerOfTwo",
    **{
        dtype: f"Integer<{dtypes.bits(dtype)}, true>"
        for dtype in (dtypes.int2, dtypes.int4, dtypes.int8, dtypes.int16)
    },
    **{
        dtype: f"Integer<{dtypes.bits(dtype)}, false>"
        for dtype in (*dtypes.UNSIGNED_BY_BITS.values(), dtypes.uint16)
    },
}
"""The dtypes that a weight may be stored in, and their descriptions in elements.h."""


def value_type(dtype: DType) -> str:
    """The type of a variable. Half precision and compact dtypes are held, exactly, in `f32`."""
    if dtype in dtypes.HALF or dtype in dtypes.COMPACT:
        return "f32"
    return "bool" if dtype == dtypes.bool_ else STORAGE_TYPES[dtype]


def literal(number: Any, dtype: DType) -> str:
    """The number, after conversion to `dtype`, as an expression of its `value_type`."""
    name = value_type(dtype)
    with np.errstate(all="ignore"):
        value = np.asarray(number).astype(dtype).astype(dtypes.accumulator(dtype))
    if dtype not in dtypes.FLOAT:
        return f"{name}({int(value) % 2**64}ull)" if abs(int(value)) >> 31 else f"{name}({value:d})"
    if np.isfinite(value):
        return f"{name}({float(value)!r})"
    return f"bit_cast<{name}>({value.view(f'u{value.itemsize}')}u{'ll' * (name == 'f64')})"


def flag(value: object) -> str:
    return "true" if value else "false"
