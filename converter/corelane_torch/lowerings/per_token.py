"""PT2E's ops that quantise each token, a row of the last axis, with a range found at run time."""

import numpy as np
from torch.fx import Node

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import current
from corelane.ir.dtypes import DType
from corelane_torch.lowerings.registry import lowers

_LOW, _HIGH = -128, 127
_SYMMETRIC = "quantized_decomposed.choose_qparams_per_token.default"


@lowers(_SYMMETRIC)
def symmetric_parameters(x: Tensor, *, dtype: DType) -> list[Tensor]:
    current().narrowed = None  # torch only returns 64-bit types.
    peak = b.amax(abs(x), -1, keepdims=True)
    scale = b.maximum(b.widen(peak) if x.dtype == dtypes.float16 else peak, 1e-5) / _HIGH
    return [scale.astype(dtype), b.full_like(scale, 0, dtypes.int32)]


@lowers("quantized_decomposed.choose_qparams_per_token_asymmetric.default")
def asymmetric_parameters(x: Tensor, *, dtype: DType) -> list[Tensor]:
    current().narrowed = None
    smallest = b.minimum(b.amin(x, -1, keepdims=True), 0)
    largest = b.maximum(b.amax(x, -1, keepdims=True), 0)
    scale = b.maximum((largest - smallest) / (_HIGH - _LOW), float(np.finfo(np.float32).eps))
    below, above = smallest / scale, largest / scale
    zero = b.where((_LOW + below) + (_HIGH + above) > 0, _LOW - below, _HIGH - above)
    return [scale.astype(dtype), b.rint(b.clip(zero, _LOW, _HIGH)).astype(dtypes.int32)]


def _wider(x: Tensor, scale: Tensor) -> DType:
    """The dtype in which torch combines a float tensor with a scale."""
    if x.dtype == scale.dtype:
        return x.dtype
    return dtypes.float64 if dtypes.float64 in (x.dtype, scale.dtype) else dtypes.float32


@lowers("quantized_decomposed.quantize_per_token.default")
def quantize(
    x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, *, dtype: DType, node: Node
) -> Tensor:
    if _SYMMETRIC in (str(source.target) for source in node.all_input_nodes[1].all_input_nodes):
        # Export says that this scale is float64, but torch computes with the dtype that it has.
        scale = scale.astype(dtypes.float32 if x.dtype == dtypes.float16 else x.dtype)
    wide = _wider(x, scale)
    steps = x.astype(wide) * (1 / scale).astype(wide) + zero.astype(wide)
    return b.clip(b.rint(steps), low, high).astype(dtype)


@lowers("quantized_decomposed.dequantize_per_token.default")
def dequantize(
    x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, _: object, *, dtype: DType
) -> Tensor:
    wide = dtypes.accumulator(scale.dtype)
    return ((x.astype(wide) - zero.astype(wide)) * scale.astype(wide)).astype(dtype)
