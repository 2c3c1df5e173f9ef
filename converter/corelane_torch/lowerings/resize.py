"""Resizing, one axis at a time, with source positions computed in float32 as torch's kernels do."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._prims_common import is_contiguous_for_memory_format_or_false
from torch.fx import Node

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane.ir.builder.elementwise import nearest_source
from corelane.ir.dtypes import DType
from corelane_torch.fx_nodes import example_of
from corelane_torch.lowerings.registry import aten, lowers


def _step(length: Size, count: Size, factor: float | None, corners: bool, dtype: DType) -> Tensor:
    """The distance in the input between two neighbouring output elements."""
    if corners:
        return b.asarray(length - 1, dtype) / b.asarray(b.larger(count - 1, 1), dtype)
    if factor:
        return b.asarray(1 / factor, dtype)
    return b.asarray(length, dtype) / b.asarray(count, dtype)


def _nearest(*, centered: bool) -> Callable[..., Tensor]:
    def resize(
        x: Tensor, axis: int, count: Size, factor: float | None, is_vectorized: Tensor | bool
    ) -> Tensor:
        source = nearest_source(
            b.arange(count),
            b.as_index(b.size(x, axis)),
            b.as_index(count),
            b.asarray(is_vectorized, dtypes.bool_),
            step=1 / factor if factor else None,
            centered=centered,
            in_doubles=x.dtype == dtypes.float64,
        )
        return b.take(x, source, axis)

    return resize


def _is_vectorized(x: Tensor, counts: Sequence[Size], node: Node) -> Tensor | bool:
    """Whether torch uses its vectorized kernel, as it does for small or channels-last images."""
    example = example_of(node.all_input_nodes[0])
    layout = {2: torch.channels_last, 3: torch.channels_last_3d}.get(len(counts))
    is_small = len(counts) == 2 and counts[0] + counts[1] <= 128
    if layout and is_contiguous_for_memory_format_or_false(example, memory_format=layout):
        return (b.size(x, 1) > 3) | is_small
    return is_small


def _triangle(distance: Tensor) -> Tensor:
    return b.maximum(1 - abs(distance), 0)


def cubic(a: float) -> Callable[[Tensor], Tensor]:
    def weight(distance: Tensor) -> Tensor:
        d = abs(distance)
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return b.where(d < 1, near, b.where(d < 2, far, 0))

    return weight


def _blend(x: Tensor, axis: int, indices: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    last = b.size(x, axis) - 1
    terms = [
        b.take(x, b.clip(index, 0, last), axis) * b.along(weight, axis, x.ndim)
        for index, weight in zip(indices, weights, strict=True)
    ]
    return sum(terms[1:], terms[0])


def _source(length: Size, count: Size, factor: float | None, corners: bool, dtype: DType) -> Tensor:
    """The position in the input of each output element."""
    steps, step = b.arange(count).astype(dtype), _step(length, count, factor, corners, dtype)
    return step * steps if corners else step * (steps + 0.5) - 0.5


def _interpolate(weight: Callable[[Tensor], Tensor], radius: int) -> Callable[..., Tensor]:
    def resize(x: Tensor, axis: int, count: Size, factor: float | None, corners: bool) -> Tensor:
        length = b.size(x, axis)
        if x.dtype == dtypes.uint8:
            source = _source(length, count, factor, corners, dtypes.float64)
            return _filter(x, axis, count, lambda: _merged_taps(weight, radius, source, length))
        source = _source(length, count, factor, corners, x.dtype)
        if radius == 1:
            # Linear resizing to the same size ignores the factor.
            steps = b.arange(count).astype(x.dtype)
            source = b.where(b.asarray(length == count, dtypes.bool_), steps, b.maximum(source, 0))
        below = b.floor(source)
        offsets = range(1 - radius, radius + 1)
        indices = [below.astype(dtypes.int32) + offset for offset in offsets]
        return _blend(x, axis, indices, [weight(source - below - offset) for offset in offsets])

    return resize


class _Taps(NamedTuple):
    """The input elements that each output element reads. Both tensors are (outputs, taps)."""

    indices: Tensor
    """An unused tap is one past the end, and reads 0: a weight of 0 would not hide inf or NaN."""

    weights: Tensor
    peak: Tensor
    """The largest weight, which decides the precision of a resize of bytes."""


def _merged_taps(
    weight: Callable[[Tensor], Tensor], radius: int, source: Tensor, length: Size
) -> _Taps:
    """Taps beyond an edge are added to the one at the edge, before bytes round their weights."""
    source = (b.maximum(source, 0) if radius == 1 else source)[:, None]
    below = b.minimum(b.floor(source), b.asarray(length - 1, source.dtype))
    offsets = b.arange(2 * radius) + (1 - radius)
    weights = weight(offsets.astype(source.dtype) - b.clip(source - below, 0, 1))
    indices = b.clip(below.astype(dtypes.int32) + offsets, 0, length - 1)
    is_same = indices[:, :, None] == indices[:, None, :]
    sums = b.sum(b.where(is_same & (offsets[:, None] >= offsets), weights[:, None, :], 0), -1)
    has_later = b.any(is_same & (offsets[:, None] < offsets), -1)
    return _Taps(indices, b.where(has_later, 0, sums), b.amax(sums))


def _antialias(weight: Callable[[Tensor], Tensor], radius: int) -> Callable[..., Tensor]:
    def taps(length: Size, count: Size, factor: float | None, corners: bool, dtype: DType) -> _Taps:
        step = _step(length, count, factor, corners, dtype)
        step = step * b.asarray(count > 1, dtype) if corners else step
        stretch = b.maximum(step, 1)
        center = step * (b.arange(count).astype(dtype)[:, None] + 0.5)
        first = b.maximum((center - radius * stretch + 0.5).astype(dtypes.int32), 0)
        end = b.minimum((center + radius * stretch + 0.5).astype(dtypes.int32), length)
        reach = b.larger(length // b.larger(count - 1, 1) + 1, math.ceil(1 / (factor or 1)))
        indices = first + b.arange(b.smaller(2 * radius * reach + 1, length))
        distances = (indices.astype(dtype) - center + 0.5) * (1 / stretch)
        weights = b.where(indices < end, weight(distances), 0)
        total = b.sum(weights, 1, keepdims=True)
        weights /= b.where(total == 0, 1, total)
        return _Taps(b.where(indices < end, indices, length), weights, b.amax(weights))

    def resize(x: Tensor, axis: int, count: Size, factor: float | None, corners: bool) -> Tensor:
        dtype = dtypes.float64 if x.dtype == dtypes.uint8 else x.dtype
        return _filter(x, axis, count, lambda: taps(b.size(x, axis), count, factor, corners, dtype))

    return resize


def _filter(x: Tensor, axis: int, count: Size, make_taps: Callable[[], _Taps]) -> Tensor:
    """The weighted sums along an axis. An axis that keeps its size is left as it is."""

    def weighted_sum(values: Tensor, weights: Tensor) -> Tensor:
        return b.sum(values * b.expand_dims(weights, range(2, x.ndim + 1 - axis)), axis + 1)

    def filtered() -> list[Tensor]:
        indices, weights, peak = make_taps()
        values = b.take(b.pad(x, [(0, 1)] + [(0, 0)] * (x.ndim - 1 - axis)), indices, axis)
        if x.dtype != dtypes.uint8:
            return [weighted_sum(values, weights)]
        # torch gives bytes fixed-point weights, with as many fraction bits as fit in an int16.
        scales = b.constant(2.0 ** np.arange(23))
        scale = b.amax(b.where(peak * scales + 0.5 < 2**15, scales, 1))
        fixed = (weights * scale + b.where(weights < 0, -0.5, b.constant(0.5))).astype(dtypes.int32)
        total, one = weighted_sum(values.astype(dtypes.int32), fixed), scale.astype(dtypes.int32)
        return [b.clip((total + one // 2) // one, 0, 255).astype(dtypes.uint8)]

    is_same = b.size(x, axis) == count
    if isinstance(is_same, Tensor):
        return b.cond(is_same, lambda: [x], filtered)[0]
    return x if is_same else filtered()[0]


def _register(packet: Any, resize_axis: Callable[..., Tensor], *, interpolates: bool) -> None:
    def resize(x: Tensor, counts: Sequence[Size], *settings: Any, node: Node) -> Tensor:
        # The option is `align_corners` for interpolation, and `is_vectorized` for nearest.
        option, *factors = (
            settings if interpolates else (_is_vectorized(x, counts, node), *settings)
        )
        if interpolates and x.dtype not in dtypes.FLOAT | {dtypes.uint8}:
            raise ConversionError(f"interpolating {x.dtype} is not supported: cast to float first")
        result = b.widen(x) if interpolates else x
        for axis in reversed(range(len(counts))):
            result = resize_axis(result, 2 + axis, counts[axis], factors[axis], option)
        return result.astype(x.dtype)

    def resize_by_size_or_factor(
        x: Tensor, counts: Sequence[Size] | None, *settings: Any, node: Node
    ) -> Tensor:
        *corners, factors = settings
        if counts is None:
            counts = list(map(_scaled, b.sizes(x)[2:], factors))
        return resize(x, counts, *corners, *(factors or [None] * len(counts)), node=node)

    lowers(packet.default)(resize)
    lowers(packet.vec)(resize_by_size_or_factor)


def _scaled(length: Size, factor: float) -> Size:
    if not isinstance(length, Tensor):
        return int(length * factor)
    if factor == int(factor):
        return length * int(factor)
    return (length.astype(dtypes.float64) * factor).astype(dtypes.int32)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    for _name, _centered in (("upsample_nearest", False), ("_upsample_nearest_exact", True)):
        _packet = getattr(aten, f"{_name}{_rank}d")
        _register(_packet, _nearest(centered=_centered), interpolates=False)
    _register(
        getattr(aten, f"upsample_{_linear}{_rank}d"), _interpolate(_triangle, 1), interpolates=True
    )
_register(aten.upsample_bicubic2d, _interpolate(cubic(-0.75), 2), interpolates=True)
_register(aten._upsample_bilinear2d_aa, _antialias(_triangle, 1), interpolates=True)
_register(aten._upsample_bicubic2d_aa, _antialias(cubic(-0.5), 2), interpolates=True)
