"""The array that calls take and return, and that state lives in."""

from __future__ import annotations

import sys
from concurrent.futures import Future
from enum import StrEnum
from typing import Any

import numpy as np

from corelane.errors import InputError
from corelane.ir import dtypes
from corelane.ir.dtypes import Array, DType
from corelane.runtime.descriptors import NDArrayDescriptor


class StorageKind(StrEnum):
    """Where an array would like to live. This release keeps every kind in host memory."""

    BYTES = "bytes"
    METAL = "metal"


class NDArray:
    """A tensor that owns its memory: `data`, a NumPy, torch, MLX or DLPack array, is copied."""

    def __init__(self, data: Any, backing: StorageKind = StorageKind.BYTES) -> None:
        self._adopt(np.array(to_numpy(data), order="C"), StorageKind(backing))

    def _adopt(self, array: Array, backing: StorageKind) -> None:
        self._array = array
        self._backing = backing
        self._last_turn: Future[None] | None = None
        self._is_spoiled = False

    @classmethod
    def _wrap(cls, array: Array, backing: StorageKind = StorageKind.BYTES) -> NDArray:
        """Take over an array that nothing else refers to."""
        wrapper = cls.__new__(cls)
        wrapper._adopt(array, backing)
        return wrapper

    @classmethod
    def from_descriptor(
        cls, descriptor: NDArrayDescriptor, backing: StorageKind = StorageKind.BYTES
    ) -> NDArray:
        """Zeros of the descriptor's shape and dtype."""
        shape = [size for size in descriptor.shape if size is not None]
        if len(shape) != len(descriptor.shape):
            raise InputError(
                f"{descriptor} is dynamic: make the array from data of the size you need"
            )
        return cls._wrap(np.zeros(shape, descriptor.dtype), StorageKind(backing))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    @property
    def backing(self) -> StorageKind:
        return self._backing

    def numpy(self) -> Array:
        """A view of the data. For a state, it shows the writes of later calls too."""
        return self._array.view()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray, (self._array, self._backing)

    def __repr__(self) -> str:
        return f"NDArray({self._array!r})"


def to_numpy(data: Any) -> Array:
    """Any array as a NumPy one in native byte order, without a copy where possible."""
    if isinstance(data, NDArray):
        return data._array
    # Whoever holds one of these has imported its library; corelane itself never does.
    torch, mlx = sys.modules.get("torch"), sys.modules.get("mlx.core")
    try:
        if torch is not None and isinstance(data, torch.Tensor):
            if data.dtype == torch.bfloat16:
                return to_numpy(data.detach().view(torch.int16)).view(dtypes.bfloat16)
            data = data.numpy(force=True)
        elif mlx is not None and isinstance(data, mlx.array):
            if data.dtype == mlx.bfloat16:
                return np.array(data.view(mlx.uint16)).view(dtypes.bfloat16)
        elif hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
            data = np.from_dlpack(data)
        array = np.asarray(data)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InputError(f"cannot read a {type(data).__name__} as an array: {error}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in dtypes.ANY and array.dtype not in dtypes.NARROWED:
        raise InputError(
            f"expected an array of numbers, got {type(data).__name__} of {array.dtype}"
        )
    return array
