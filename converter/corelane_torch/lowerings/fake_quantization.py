"""Fake quantisation: floats that are rounded to what integer codes can hold, and stay floats."""

import numpy as np

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor, TensorLike
from corelane_torch.lowerings.registry import aten, lowers

_SMALLEST_SCALE = 6.1e-5
"""torch's observers never choose a smaller scale, as its inverse would overflow in fp16."""


@lowers(aten.fake_quantize_per_channel_affine.default)
@lowers("quantized_decomposed.fake_quant_per_channel.default")
def per_channel(
    x: Tensor, scale: TensorLike, zero: TensorLike, axis: int | None, low: int, high: int
) -> Tensor:
    def spread(parameter: TensorLike) -> Tensor:
        value = b.asarray(parameter, dtypes.float32)
        return b.reshape(value, []) if axis is None else b.along(value, axis, x.ndim)

    wide, step = b.widen(x), spread(scale)
    steps, shift = wide * (1 / step).astype(wide.dtype), spread(zero).astype(wide.dtype)
    has_float_zero = axis is not None and isinstance(zero, Tensor) and zero.dtype in dtypes.FLOAT
    codes = b.rint(steps + shift) if has_float_zero else b.rint(steps) + shift
    # NaN gets the lowest code.
    clipped = b.where(codes > low, b.minimum(codes, high), low)
    return ((clipped - shift) * step.astype(wide.dtype)).astype(x.dtype)


@lowers(aten.fake_quantize_per_tensor_affine.default)
@lowers(aten.fake_quantize_per_tensor_affine.tensor_qparams)
def per_tensor(x: Tensor, scale: TensorLike, zero: TensorLike, low: int, high: int) -> Tensor:
    return per_channel(x, scale, zero, None, low, high)


# `run_decompositions` leaves these forms. Their second result is a mask for the backward pass.
@lowers(aten.fake_quantize_per_tensor_affine_cachemask.default)
def per_tensor_with_mask(
    x: Tensor, scale: TensorLike, zero: TensorLike, low: int, high: int
) -> tuple[Tensor, None]:
    return per_tensor(x, scale, zero, low, high), None


@lowers(aten.fake_quantize_per_channel_affine_cachemask.default)
def per_channel_with_mask(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int
) -> tuple[Tensor, None]:
    return per_channel(x, scale, zero, axis, low, high), None


@lowers(aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default)
def per_tensor_if_enabled(
    x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, low: int, high: int
) -> tuple[Tensor, None]:
    return b.where(_is_on(enabled), per_tensor(x, scale, zero, low, high), x), None


@lowers(aten._fake_quantize_learnable_per_channel_affine.default)
def learned_per_channel(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int | None, low: int, high: int, _: float
) -> Tensor:
    return per_channel(
        x, scale, b.clip(b.rint(zero), low, high).astype(dtypes.int32), axis, low, high
    )


@lowers(aten._fake_quantize_learnable_per_tensor_affine.default)
def learned_per_tensor(
    x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, factor: float
) -> Tensor:
    return learned_per_channel(x, scale, zero, None, low, high, factor)


def _is_on(flag: Tensor) -> Tensor:
    return b.reshape(flag, []) != 0


@lowers(aten._fused_moving_avg_obs_fq_helper_functional.default)
def observe_and_fake_quantize(
    x: Tensor,
    observes: Tensor,
    quantizes: Tensor,
    smallest: Tensor,
    largest: Tensor,
    scale: Tensor,
    zero: Tensor,
    rate: float,
    low: int,
    high: int,
    axis: int,
    is_per_channel: bool,
    is_symmetric: bool,
) -> list[Tensor | None]:
    """The default module of quantisation-aware training. Also returns its four updated buffers."""
    b.require(smallest.spec.size != 0, "its observer has no size yet: call the model once first")
    axes = [other for other in range(x.ndim) if not is_per_channel or other != axis % x.ndim]

    def averaged(old: Tensor, seen: Tensor) -> Tensor:
        seen = seen.astype(old.dtype)
        moved = b.where(b.isinf(old), seen, old + rate * (seen - old))
        return b.where(_is_on(observes), moved, old)

    smallest, largest = averaged(smallest, b.amin(x, axes)), averaged(largest, b.amax(x, axes))
    new_scale, new_zero = _parameters_for(smallest, largest, low, high, is_symmetric)
    scale, zero = (
        b.where(_is_on(quantizes), new.astype(old.dtype), old)
        for new, old in ((new_scale, scale), (new_zero, zero))
    )
    rounded = per_channel(x, scale, zero, axis if is_per_channel else None, low, high)
    return [b.where(_is_on(quantizes), rounded, x), None, smallest, largest, scale, zero]


def _parameters_for(
    smallest: Tensor, largest: Tensor, low: int, high: int, is_symmetric: bool
) -> tuple[Tensor, Tensor]:
    """The scale and zero point for a range. torch computes them in float64."""
    below, above = b.maximum(-smallest, 0), b.maximum(largest, 0)
    is_centered = (below > 0) & (above > 0) & is_symmetric
    half = (high - low) // 2
    if is_symmetric:
        step = b.maximum(below / (half + 1), above / half)
        below = b.where(is_centered, step * (half + 1), below)
        above = b.where(is_centered, step * half, above)
    below, above = below.astype(dtypes.float64), above.astype(dtypes.float64)
    scale = (below + above) / (high - low)
    scale = b.where(scale < 1 / float(np.finfo(np.float32).max), 0.1, scale)
    zero = b.where(is_centered, (low + high) / 2, low + below / scale)
    return b.maximum(scale, _SMALLEST_SCALE), b.clip(b.rint(zero), low, high)
