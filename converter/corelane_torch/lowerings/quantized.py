"""The ops of quantized models: PT2E's `quantized_decomposed` ops, and torchao's affine ops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Size, Tensor, TensorLike, quantization
from corelane.ir.builder.core import current
from corelane.ir.dtypes import Array, DType
from corelane.passes.patterns import before_cast
from corelane.passes.rewrite import behind_views
from corelane_torch.lowerings.common import static
from corelane_torch.lowerings.registry import lowers

_BYTE_DTYPES = (dtypes.int8, dtypes.uint8)
_NIBBLE_DTYPES = {(-8, 7): dtypes.int4, (0, 15): dtypes.uint4}


def _per_tensor(name: str) -> list[str]:
    return [f"quantized_decomposed.{name}.{kind}" for kind in ("default", "tensor", "tensor2")]


def _constant(x: TensorLike | None) -> Array | None:
    if isinstance(x, Tensor):
        return current().module.constant_value(x.value)
    return np.asarray(x or 0)


def _before_widening(x: Any) -> Any:
    """Skip the cast to float64 that `choose_qparams` adds to its scale, as devices lack float64."""
    if not isinstance(x, Tensor) or x.dtype != dtypes.float64 or x.spec.size != 1:
        return x
    source = Tensor(before_cast(behind_views(x.value)))
    return source if source.dtype == dtypes.float32 and source.spec.size == 1 else x


def _shaped(x: TensorLike | None, shape: list[Size], dtype: DType) -> Tensor:
    """Reshape a scale or zero point. A constant stays constant, as units require for weights."""
    x = _before_widening(x)
    known, sizes = _constant(x), [size for size in shape if isinstance(size, int)]
    if known is not None and len(sizes) == len(shape):
        spread = np.broadcast_to(known.reshape(-1), math.prod(sizes)).reshape(sizes)
        return quantization.stored(dtypes.from_numbers(spread, dtype))
    return (
        b.reshape(x, shape).astype(dtype) if isinstance(x, Tensor) else b.full(shape, x or 0, dtype)
    )


def _are_integers_in(values: Array | None, low: float, high: float) -> bool:
    return values is not None and np.array_equal(values, np.clip(np.rint(values), low, high))


def _fits_ir_op(codes: DType, zero: TensorLike | None) -> bool:
    """Whether the IR's quantization ops apply: 8-bit codes, and a zero point that fits them."""
    if codes not in _BYTE_DTYPES:
        return False
    if isinstance(zero, Tensor) and _constant(zero) is None:
        return zero.dtype in dtypes.INTEGER
    return _are_integers_in(_constant(zero), dtypes.lowest(codes), dtypes.highest(codes))


def _zero_point(zero: TensorLike | None, shape: list[Size], codes: DType) -> Tensor:
    """Cast a zero point to `codes`. One that is not a constant is range-checked at run time."""
    if isinstance(zero, Tensor) and _constant(zero) is None and zero.dtype != codes:
        number = b.as_index(zero)
        fits = (number >= int(dtypes.lowest(codes))) & (number <= int(dtypes.highest(codes)))
        b.require(fits, f"a zero point does not fit in {codes}")
    return _shaped(zero, shape, codes)


def _narrowest(x: Tensor, zero: TensorLike | None, low: Any, high: Any) -> Tensor:
    """Store a constant in 4 bits if it fits. torch keeps 4-bit weights in bytes."""
    source = x.value.owner
    if isinstance(source, ops.Constant) and isinstance(low, int) and isinstance(high, int):
        for (smallest, largest), dtype in _NIBBLE_DTYPES.items():
            if (
                smallest <= low
                and high <= largest
                and all(_are_integers_in(_constant(y), smallest, largest) for y in (x, zero))
            ):
                codes = np.asarray(_constant(x)).astype(dtype)
                return quantization.stored(codes, f"{source.resource}.codes")
    return x


def _in_blocks(x: Tensor, counts: list[Size], *parameters: Any) -> list[Tensor]:
    """`x` and its parameters as floats that broadcast by block, if no op of the IR applies."""
    pairs = list(zip(b.sizes(x), counts, strict=True))
    blocks = [size for n, count in pairs for size in (count, n // count)]
    each = [size for count in counts for size in (count, 1)]
    shaped = [_shaped(parameter, each, dtypes.float32) for parameter in parameters]
    return [b.reshape(x.astype(dtypes.float32), blocks), *shaped]


def _counts(x: Tensor, axis: int | None) -> list[Size]:
    return [n if axis is not None and i == axis % x.ndim else 1 for i, n in enumerate(b.sizes(x))]


def _block_counts(x: Tensor, block: Sequence[Size]) -> list[Size]:
    pairs = zip(b.sizes(x), block, strict=True)
    return [n if b.is_static(k, 1) else static(n // k, "the number of blocks") for n, k in pairs]


def _quantized(
    x: Tensor,
    counts: list[Size],
    scale: Any,
    zero: Any,
    low: Any,
    high: Any,
    *,
    shifts_first: bool = False,
) -> Tensor:
    """The codes, as floats. Each step rounds as in torch, since any rounding may change a code."""
    blocks, step, shift = _in_blocks(x, counts, scale, zero)
    inverse = 1 / step
    half = scale.dtype if isinstance(scale, Tensor) and scale.dtype in dtypes.HALF else None
    steps = blocks * (inverse if half is None else b.widen(inverse.astype(half)))
    if half is not None and x.dtype == half:
        steps = b.widen(steps.astype(half))
    codes = b.rint(steps + shift) if shifts_first else b.rint(steps) + shift
    low, high = (b.asarray(bound, dtypes.float32) for bound in (low, high))
    return b.reshape(b.clip(codes, low, high), b.sizes(x))


def _dequantized(x: Tensor, counts: list[Size], scale: Any, zero: Any) -> Tensor:
    blocks, scale, zero = _in_blocks(x, counts, scale, zero)
    return b.reshape((blocks - zero) * scale, b.sizes(x))


def _inverse(scale: TensorLike, axis: int | None, shape: list[Size]) -> Tensor | None:
    """The factor that torch multiplies by, or `None` if it is `1 / scale` in float32.

    torch inverts a single scale in float64, and per-channel scales in their own dtype.
    """
    # For a float32 scale, the float64 reciprocal rounds to the float32 reciprocal.
    if isinstance(scale, Tensor) and _before_widening(scale).dtype == dtypes.float32:
        return None
    if axis is not None and isinstance(scale, Tensor):
        return b.widen(1 / b.reshape(scale, shape))
    if (known := _constant(scale)) is not None:
        with np.errstate(all="ignore"):
            inverse = (1 / known.astype(np.float64)).astype(np.float32)
            is_plain = inverse == 1 / known.astype(np.float32)
        return None if is_plain else b.constant(inverse.reshape(()))
    assert isinstance(scale, Tensor)
    return (1 / b.widen(b.reshape(scale, []))).astype(dtypes.float32)


@lowers(*_per_tensor("quantize_per_tensor"))
def quantize_per_tensor(
    x: Tensor, scale: Any, zero: Any, low: Any, high: Any, *, dtype: DType
) -> Tensor:
    return quantize_per_channel(x, scale, zero, None, low, high, dtype=dtype)


@lowers("quantized_decomposed.quantize_per_channel.default")
def quantize_per_channel(
    x: Tensor, scale: Any, zero: Any, axis: int | None, low: Any, high: Any, *, dtype: DType
) -> Tensor:
    x, counts = x.astype(dtypes.float32), _counts(x, axis)
    shape = [] if axis is None else [b.size(x, axis)]
    inverse = _inverse(scale, axis, counts if shape else [])
    scale = _shaped(scale, shape, dtypes.float32)
    spread = b.reshape(scale, counts) if shape else scale
    if not (x.ndim and _fits_ir_op(dtype, zero)):
        inverse = 1 / spread if inverse is None else inverse
        steps = b.rint(x.astype(inverse.dtype) * inverse) + _shaped(zero, counts, inverse.dtype)
        return b.clip(steps, *(b.asarray(n, steps.dtype) for n in (low, high))).astype(dtype)
    x = quantization.match_reciprocal_rounding(x, spread, inverse)
    codes = quantization.quantize(x, scale, _zero_point(zero, shape, dtype), (axis or 0) % x.ndim)
    if b.is_static(low, dtypes.lowest(dtype)) and b.is_static(high, dtypes.highest(dtype)):
        return codes
    return b.clip(codes, b.asarray(low, dtype), b.asarray(high, dtype))


@lowers(*_per_tensor("dequantize_per_tensor"))
def dequantize_per_tensor(
    x: Tensor, scale: Any, zero: Any, low: Any, high: Any, *, out_dtype: Any, dtype: DType
) -> Tensor:
    return dequantize_per_channel(x, scale, zero, None, low, high, out_dtype=None, dtype=dtype)


@lowers("quantized_decomposed.dequantize_per_channel.default")
def dequantize_per_channel(
    x: Tensor,
    scale: Any,
    zero: Any,
    axis: int | None,
    low: Any,
    high: Any,
    *,
    out_dtype: Any,
    dtype: DType,
) -> Tensor:
    if not (x.ndim and _fits_ir_op(x.dtype, zero)):
        return _dequantized(x, _counts(x, axis), scale, zero).astype(dtype)
    shape, x = [] if axis is None else [b.size(x, axis)], _narrowest(x, zero, low, high)
    scale, zero = _shaped(scale, shape, dtypes.float32), _zero_point(zero, shape, x.dtype)
    return quantization.dequantize(x, scale, zero, (axis or 0) % x.ndim).astype(dtype)


@lowers("torchao.quantize_affine.default")
def quantize_affine(
    x: Tensor, block: Any, scale: Any, zero: Any, _: Any, low: Any, high: Any, *, dtype: DType
) -> Tensor:
    low = dtypes.lowest(dtype) if low is None else low
    high = dtypes.highest(dtype) if high is None else high
    return _quantized(x, _block_counts(x, block), scale, zero, low, high).astype(dtype)


@lowers("torchao.dequantize_affine.default")
def dequantize_affine(
    x: Tensor,
    block: Any,
    scale: Any,
    zero: Any,
    _: Any,
    low: Any,
    high: Any,
    *__: Any,
    dtype: DType,
) -> Tensor:
    counts = _block_counts(x, block)
    if None in x.shape or not _fits_ir_op(x.dtype, zero) or dtype == dtypes.float64:
        return _dequantized(x, counts, scale, zero).astype(dtype)
    x, wide = _narrowest(x, zero, low, high), dtype if scale.dtype == dtype else dtypes.float32
    scale, zero = _shaped(scale, counts, wide), _zero_point(zero, counts, x.dtype)
    return quantization.shift_scale(x, scale, zero).astype(dtype)


@lowers("quantized_decomposed.quantize_per_channel_group.default")
def quantize_per_group(
    x: Tensor, scale: Any, zero: Any, low: int, high: int, group: int, *, dtype: DType
) -> Tensor:
    counts = _block_counts(x, _groups(x, group))
    return _quantized(x, counts, scale, zero, low, high, shifts_first=True).astype(dtype)


@lowers("quantized_decomposed.dequantize_per_channel_group.default")
def dequantize_per_group(
    x: Tensor, scale: Any, zero: Any, low: int, high: int, group: int, _: Any, *, dtype: DType
) -> Tensor:
    return dequantize_affine(x, _groups(x, group), scale, zero, None, low, high, dtype=dtype)


def _groups(x: Tensor, group: int) -> list[int]:
    return [1] * (x.ndim - 1) + [min(group, static(x.shape[-1], "the width"))]


@lowers("quantized_decomposed.choose_qparams.tensor")
def choose_qparams(x: Tensor, low: int, high: int, eps: float, *, dtype: DType) -> list[Tensor]:
    """The scale and zero point of the smallest range that contains 0 and all of the values."""
    current().narrowed = None  # torch only returns 64-bit types.
    flat = b.flatten(x, 0)
    smallest = b.minimum(b.amin(flat, 0, keepdims=True), 0)
    extent = b.maximum(b.amax(flat, 0, keepdims=True), 0) - smallest
    # torch rounds this step to the input's dtype, and takes the later ones in float32.
    scale = b.maximum(b.widen((b.widen(extent) / (high - low)).astype(x.dtype)), eps)
    smallest = b.widen(smallest)
    return [
        scale.astype(dtype),
        b.clip(low - b.rint(smallest / scale), low, high).astype(dtypes.int32),
    ]
