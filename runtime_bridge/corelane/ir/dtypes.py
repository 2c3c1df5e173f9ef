"""The dialect's element types, as NumPy dtypes, and the rules for narrowing them."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

MLIR_NAMES: dict[DType, str] = {
    bool_: "i1",
    int8: "si8",
    int16: "si16",
    int32: "si32",
    int64: "si64",
    uint8: "ui8",
    uint16: "ui16",
    uint32: "ui32",
    uint64: "ui64",
    float16: "f16",
    bfloat16: "bf16",
    float32: "f32",
    float64: "f64",
    complex64: "complex<f32>",
}
BY_MLIR_NAME = {name: dtype for dtype, name in MLIR_NAMES.items()}
BY_NAME = {dtype.name: dtype for dtype in MLIR_NAMES}

BOOL = frozenset({bool_})
SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INTEGER = SIGNED | UNSIGNED
HALF = frozenset({float16, bfloat16})
FLOAT = HALF | {float32, float64}
COMPLEX = frozenset({complex64})
REAL = INTEGER | FLOAT
NUMBER = REAL | COMPLEX
ANY = NUMBER | BOOL

NARROWED: dict[DType, DType] = {
    int64: int32,
    uint64: uint32,
    float64: float32,
    complex128: complex64,
}
WIDENED = {narrow: wide for wide, narrow in NARROWED.items()}
KEEP_64_BIT_ADVICE = "convert with TorchConverter(keep_64_bit=True)"


def accumulator(dtype: DType) -> DType:
    """The type to do arithmetic in: half precision sums stall at 2,048 (bf16: 256)."""
    return float32 if dtype in HALF else dtype


def lowest(dtype: DType) -> float:
    """The value that no other is below: the identity of `maximum`."""
    return -np.inf if dtype in FLOAT else 0 if dtype == bool_ else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    """The value that no other is above: the identity of `minimum`."""
    return np.inf if dtype in FLOAT else 1 if dtype == bool_ else int(np.iinfo(dtype).max)


def narrow_exactly(values: Array, dtype: DType) -> Array:
    """Cast to `dtype`. Floats may round, but a value out of range is an `OverflowError`."""
    with np.errstate(all="ignore"):
        narrow = values.astype(dtype)
        if dtype in INTEGER:
            lost = narrow != (np.trunc(values) if values.dtype in FLOAT else values)
        else:
            lost = np.isinf(narrow) & np.isfinite(values)
    if lost.any():
        raise OverflowError(f"{values[lost].flat[0]} does not fit in {dtype}")
    return narrow


def overflow_message(problem: object) -> str:
    """For a narrowed op. Indices are 32-bit in every program, so the remedy is not for them."""
    return f"{problem}; unless it is an index, {KEEP_64_BIT_ADVICE}"


def raw_bytes(values: Array) -> Array:
    """The elements' bytes in row-major order, without a copy where they already are."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)
