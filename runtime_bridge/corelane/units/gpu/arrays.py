"""Conversions between NumPy's arrays and MLX's."""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np

from corelane.compiler.buffer import Buffer
from corelane.ir import dtypes
from corelane.ir.dtypes import Array, DType

HOST_ONLY = dtypes.COMPACT | {dtypes.float64, dtypes.complex128}
"""The types that none of MLX's GPUs has."""


@dataclass(frozen=True, eq=False)
class MlxArray:
    """An evaluated MLX array as the data of a `Buffer`."""

    array: mx.array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> DType:
        return device_dtype(self.array)

    def to_host(self) -> Array:
        return to_host(self.array)


def as_buffer_data(array: Array | mx.array) -> Array | MlxArray:
    return MlxArray(array) if isinstance(array, mx.array) else array


def device_array(buffer: Buffer) -> Any:
    """The buffer's values for MLX, once any call that is replacing them has finished."""
    with buffer.lock:
        return buffer.data.array if isinstance(buffer.data, MlxArray) else to_device(buffer.read())


def to_host(array: Array | mx.array) -> Array:
    if isinstance(array, np.ndarray):
        return array
    if array.dtype == mx.bfloat16:
        return np.array(array.astype(mx.float32), order="C").astype(dtypes.bfloat16)
    return np.array(array, order="C")


def to_device(array: Array | mx.array) -> Any:
    """An MLX array, except that the types in `HOST_ONLY` stay in NumPy."""
    if isinstance(array, mx.array) or array.dtype in HOST_ONLY:
        return array
    # MLX refuses a negative stride, which a contiguous array may have on an axis of size 1.
    is_reversed = any(stride < 0 for stride in array.strides)
    return mx.array(np.array(array, order="C", copy=is_reversed or None))


def device_dtype(array: mx.array) -> DType:
    return dtypes.BY_NAME[str(array.dtype).rpartition(".")[2]]


def mlx_dtype(dtype: DType) -> Any:
    return mx.bool_ if dtype == dtypes.bool_ else getattr(mx, dtype.name)
