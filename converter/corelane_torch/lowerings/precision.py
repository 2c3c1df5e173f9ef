"""Converts torch's dtypes and values to the IR's, and narrows 64-bit types as the user chose."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder.core import emit
from corelane.ir.dtypes import Array, DType
from corelane.ir.types import Spec
from corelane.runtime.ndarray import to_numpy
from corelane_torch.fx_nodes import static_value, torch_dtype

_DTYPES = {getattr(torch, x.name): x for x in dtypes.ANY | dtypes.FLOAT8 | {dtypes.complex128}}


@dataclass(frozen=True)
class Precision:
    keep_64_bit: bool
    narrow_float64: bool
    widen_float8: bool = False
    """Set while an op on 8-bit floats is lowered in float32."""

    def dtype(self, dtype: torch.dtype) -> DType:
        exact = _DTYPES.get(dtype)
        if exact is None:
            raise ConversionError(f"the dialect has no type for {dtype}")
        if exact in dtypes.FLOAT8:
            return dtypes.float32 if self.widen_float8 else exact
        if self.narrow_float64 if exact.kind in "fc" else not self.keep_64_bit:
            return dtypes.NARROWED.get(exact, exact)
        if exact not in dtypes.ANY:
            raise ConversionError(
                f"the dialect has no type for {dtype}: to compute in complex64, convert with "
                "TorchConverter(narrow_float64=True)"
            )
        return exact

    def narrows(self, dtype: torch.dtype) -> bool:
        return self.dtype(dtype).itemsize < _DTYPES[dtype].itemsize

    def spec(self, example: Any) -> Spec:
        """The shape and dtype of a tensor. A number counts as a 0-d tensor."""
        if not isinstance(example, torch.Tensor):
            return Spec((), self.dtype(torch_dtype(example)))
        if example.layout != torch.strided:
            raise ConversionError(f"tensors with the layout {example.layout} are not supported")
        return Spec(tuple(map(static_value, example.shape)), self.dtype(example.dtype))

    def array(self, tensor: torch.Tensor, name: str) -> Array:
        dtype = self.spec(tensor).dtype
        if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
            raise ConversionError(f"{name} has no data: load the model's weights before exporting")
        try:
            return _narrow(to_numpy(tensor), dtype)
        except OverflowError as error:
            raise ConversionError(f"{name}: {error}; {dtypes.KEEP_64_BIT_ADVICE}") from None

    def scalar(self, value: b.Scalar, dtype: torch.dtype) -> b.Tensor:
        """A Python number as torch converts it to `dtype`: integers wrap, floats truncate."""
        exact = _DTYPES[dtype]
        number = np.asarray(value)
        with np.errstate(all="ignore"):
            converted = (number if exact.kind == "c" else number.real).astype(exact)
        return b.constant(_narrow(converted, self.dtype(dtype)))


def narrow_double(x: b.Tensor) -> b.Tensor:
    """Narrow a float64 value of the IR to float32, by the same rule as `Precision.array`."""
    largest = float(np.finfo(np.float32).max)
    clamped = b.where(abs(x) == sys.float_info.max, b.clip(x, -largest, largest), x)
    return emit(ops.Cast, clamped, dtype=dtypes.float32, narrowed=True)


def _narrow(values: Array, dtype: DType) -> Array:
    if values.dtype == dtype:
        return values
    if values.dtype == dtypes.float64:
        # Masks use the largest float64 to mean "very large", so map it to the largest float32.
        is_sentinel = np.abs(values) == sys.float_info.max
        values = np.where(is_sentinel, np.copysign(float(np.finfo(dtype).max), values), values)
    return dtypes.narrow_exactly(values, dtype)
