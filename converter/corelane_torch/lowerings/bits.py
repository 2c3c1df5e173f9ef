"""Ops that depend on how numbers are encoded: `view(dtype)`, `frexp` and `nextafter`."""

import numpy as np
import torch
from torch.fx import Node

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane.ir.builder.bits import (
    binary_exponent,
    float_from_bits,
    float_to_bits,
    scale_by_exponent,
    wrap,
)
from corelane.ir.dtypes import DType
from corelane_torch.fx_nodes import example_of
from corelane_torch.lowerings.registry import aten, lowers, prims

_FLOATS = dtypes.FLOAT | {dtypes.float8_e4m3fn, dtypes.float8_e5m2}


def _signed(itemsize: int) -> DType:
    return np.dtype(f"i{itemsize}")


def _encoding(example: torch.Tensor, lowered: DType) -> DType:
    """torch's own dtype. The IR's differs from it for 8-bit floats and narrowed types."""
    dtype = dtypes.BY_NAME.get(str(example.dtype).removeprefix("torch."))
    if dtype is None or dtype.itemsize > lowered.itemsize:
        raise ConversionError(f"it needs every bit of {example.dtype}; {dtypes.KEEP_64_BIT_ADVICE}")
    if dtype == dtypes.float8_e8m0fnu:
        raise ConversionError(f"the bits of {dtype} are not supported")
    return dtype


def _to_words(x: Tensor, encoding: DType) -> Tensor:
    if encoding in dtypes.COMPLEX:
        parts = b.stack([b.real(x), b.imag(x)], -1)
        return _to_words(b.flatten(b.with_rank(parts, 2), -2), dtypes.float32)
    if encoding in _FLOATS:
        b.require(x == x, "no op of Core AI can read the bits of a NaN: replace NaN first")
        x = float_to_bits(x, format=encoding.name)
    words = _signed(encoding.itemsize)
    return wrap(x, words) if x.dtype in dtypes.UNSIGNED else x.astype(words)


def _from_words(words: Tensor, encoding: DType) -> Tensor:
    if encoding in dtypes.COMPLEX:
        parts = _from_words(words, dtypes.float32)
        return b.make_complex(parts[..., ::2], parts[..., 1::2])
    if encoding not in _FLOATS:
        return words != 0 if encoding == dtypes.bool_ else wrap(words, encoding)
    return float_from_bits(words.astype(_signed(max(encoding.itemsize, 4))), format=encoding.name)


def _regrouped(words: Tensor, dtype: DType) -> Tensor:
    """Split or join signed integers along the last axis, with the least significant one first."""
    narrow, wide = sorted((words.dtype, dtype), key=lambda kind: kind.itemsize)
    if narrow == wide:
        return words
    count, base = wide.itemsize // narrow.itemsize, 256**narrow.itemsize
    exact = _signed(max(wide.itemsize, 4))
    values = words.astype(exact)
    if dtype == narrow:
        pieces = values[..., None] // b.constant([base**i for i in range(count)], exact)
        return wrap(b.flatten(pieces, -2), dtype)
    total = values[..., count - 1 :: count]
    for i in reversed(range(count - 1)):
        total = total * base + (values[..., i::count] & (base - 1))
    return total.astype(dtype)


@lowers(aten.view.dtype, aten.view_copy.dtype, prims.view_of_dtype.default)
def view_as_dtype(x: Tensor, *, dtype: DType, node: Node) -> Tensor:
    given, wanted = example_of(node.all_input_nodes[0]), example_of(node)
    if given.dtype == wanted.dtype:
        return x
    source, target = _encoding(given, x.dtype), _encoding(wanted, dtype)
    size = 4 if target in dtypes.COMPLEX else target.itemsize
    result = _from_words(_regrouped(_to_words(x, source), _signed(size)), target).astype(dtype)
    return result if x.ndim else b.reshape(result, [])


@lowers(aten.frexp.Tensor)
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    exponent = b.where((abs(x) > 0) & ~b.isinf(x), binary_exponent(x) + 1, 0)
    return scale_by_exponent(x, -exponent), exponent


@lowers(aten.nextafter.default, promote="x other")
def nextafter(x: Tensor, other: Tensor) -> Tensor:
    format, is_unordered = x.dtype.name, b.isnan(x) | b.isnan(other)
    # From zero, the step is away from a zero with the sign of `other`.
    start = b.where(x == 0, b.where(other < 0, b.asarray(-0.0, x.dtype), 0), x)
    bits = float_to_bits(b.where(is_unordered, 1, start), format=format)
    grows = ((other > x) != b.signbit(start)).astype(bits.dtype)
    stepped = float_from_bits(bits + (2 * grows - 1), format=format).astype(x.dtype)
    return b.where(is_unordered, np.nan, b.where(x == other, other, stepped))
