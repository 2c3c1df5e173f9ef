"""Max, average and adaptive pools, in one to three dimensions."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane_torch.lowerings.common import batched, per_axis
from corelane_torch.lowerings.registry import aten, lowers


@dataclass(frozen=True)
class _Axis:
    """How windows slide along one axis."""

    length: Size
    window: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return self.dilation * (self.window - 1) + 1

    @property
    def count(self) -> Size:
        room = self.length + (2 * self.padding - self.span)
        if not self.ceil_mode:
            return room // self.stride + 1
        # The last window may stick out, but must start inside the input or its leading padding.
        last = (self.length + (self.padding - 1)) // self.stride
        return b.smaller((room + (self.stride - 1)) // self.stride, last) + 1

    @property
    def widths(self) -> tuple[Size, Size]:
        if not self.ceil_mode:
            return self.padding, self.padding
        reach = (self.count - 1) * self.stride + (self.span - self.padding)
        return self.padding, b.larger(reach - self.length, 0)

    def starts(self) -> Tensor:
        return b.arange(self.count) * self.stride - self.padding


def sliding_axes(
    x: Tensor, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[_Axis]:
    rank = x.ndim - 2
    settings = (
        per_axis(n, rank) for n in (window, stride or window, padding or [0], dilation or [1])
    )
    return [
        _Axis(length, k, s, p, d, ceil_mode)
        for length, k, s, p, d in zip(b.sizes(x)[2:], *settings, strict=True)
    ]


def _max_pool(x: Tensor, *geometry: Any) -> Tensor:
    axes = sliding_axes(x, *geometry)
    padded = b.pad(x, [axis.widths for axis in axes], value=dtypes.lowest(x.dtype))
    windows, strides = [axis.window for axis in axes], [axis.stride for axis in axes]
    return b.max_pool(padded, windows, strides, [axis.dilation for axis in axes])


def _max_pool_with_indices(x: Tensor, *geometry: Any) -> tuple[Tensor, Tensor]:
    taps = [
        (axis.starts()[:, None] + b.arange(axis.window) * axis.dilation, axis.length)
        for axis in sliding_axes(x, *geometry)
    ]
    return _max_pool(x, *geometry), _largest_tap(x, [(i, (i > -1) & (i < n)) for i, n in taps])[1]


def _largest_tap(x: Tensor, taps: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The maximum of each window and its flat index. `taps` has (index, is valid) for each axis."""
    rank = len(taps)
    flat, valid = b.as_index(0), b.constant(True)
    for axis, (index, is_inside) in enumerate(taps):
        others = [other for other in range(2 * rank) if other not in (axis, rank + axis)]
        flat = flat * b.size(x, 2 + axis) + b.expand_dims(index, others)
        valid &= b.expand_dims(is_inside, others)
    flat, valid = (b.flatten(y, rank) for y in b.broadcast_arrays(b.where(valid, flat, 0), valid))
    values = b.where(valid, b.take(b.flatten(x, 2), flat, 2), dtypes.lowest(x.dtype))
    return _largest_with_index(values, flat, valid)


def _largest_with_index(
    values: Tensor, indices: Tensor, valid: Tensor | bool = True
) -> tuple[Tensor, Tensor]:
    """Along the last axis. torch reports the first largest element, or the last NaN."""
    largest, is_nan = b.amax(values, -1, keepdims=True), b.isnan(values)
    first, last_nan = b.argmax((values == largest) & valid, -1), b.argmax(b.flip(is_nan, -1), -1)
    tap = b.where(b.any(is_nan, -1), b.size(values, -1) - 1 - last_nan, first)
    index = b.take_along_axis(b.broadcast_to(indices, b.sizes(values)), tap[..., None], -1)
    return b.squeeze(largest, -1), b.squeeze(index, -1)


def _avg_pool(
    x: Tensor,
    window: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Tensor:
    axes = sliding_axes(x, window, stride, padding, 1, ceil_mode)
    padded = b.pad(b.widen(x), [axis.widths for axis in axes])
    total = b.sum_pool(padded, [axis.window for axis in axes], [axis.stride for axis in axes])
    divisor = divisor_override or average_divisor(axes, count_include_pad)
    return (total / b.asarray(divisor, total.dtype)).astype(x.dtype)


def average_divisor(axes: Sequence[_Axis], count_include_pad: bool) -> Size:
    """The number of elements in each window. Positions beyond the padding never count."""
    if count_include_pad and not any(axis.ceil_mode for axis in axes):
        return math.prod(axis.window for axis in axes)
    lengths = []
    for position, axis in enumerate(axes):
        margin = axis.padding if count_include_pad else 0
        ends = b.minimum(axis.starts() + axis.window, axis.length + margin)
        lengths.append(b.along(ends - b.maximum(axis.starts(), -margin), position, len(axes)))
    return b.product(lengths)


def adaptive_bounds(length: Size, count: Size) -> tuple[Tensor, Tensor]:
    steps = b.arange(count)
    return steps * length // count, ((steps + 1) * length + (count - 1)) // count


def _adaptive_taps(length: Size, count: Size) -> tuple[Tensor, Tensor]:
    start, end = adaptive_bounds(length, count)
    index = start[:, None] + b.arange((length + (count - 1)) // b.larger(count, 1) + 1)
    return index, index < end[:, None]


def _adaptive_avg_pool(x: Tensor, output_size: Sequence[Size]) -> Tensor:
    counts = per_axis(output_size, x.ndim - 2)
    if all(b.is_static(count, 1) for count in counts):
        return b.mean(x, range(2, x.ndim), keepdims=True)
    # Dividing only at the end keeps the mean of integers exact.
    result, lengths = b.widen(x), []
    for axis, count in enumerate(counts, 2):
        index, valid = _adaptive_taps(b.size(x, axis), count)
        taps = b.take(b.moveaxis(result, axis, -1), b.where(valid, index, 0), -1)
        result = b.moveaxis(b.sum(b.where(valid, taps, 0), -1), -1, axis)
        lengths.append(b.along(b.sum(valid.astype(taps.dtype), -1), axis, x.ndim))
    return reduce(operator.truediv, lengths, result).astype(x.dtype)


def _adaptive_max_pool(x: Tensor, output_size: Sequence[Size]) -> tuple[Tensor, Tensor]:
    counts = per_axis(output_size, x.ndim - 2)
    return _largest_tap(x, list(map(_adaptive_taps, b.sizes(x)[2:], counts)))


@lowers(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def fractional_max_pool(
    x: Tensor, window: Sequence[int], counts: Sequence[Size], samples: Tensor
) -> tuple[Tensor, Tensor]:
    """Each channel has its own windows, which `samples` shift. In 2-d, the width's comes first."""
    rank = len(counts)
    if x.ndim == rank + 1:
        values, indices = fractional_max_pool(x[None], window, counts, samples[:1])
        return values[0], indices[0]
    samples = b.widen(b.flip(samples, -1) if rank == 2 else samples)[: b.size(x, 0)]
    flat = b.as_index(0)
    for axis, (size, count) in enumerate(zip(window, counts, strict=True)):
        length, shift, here = b.size(x, 2 + axis), samples[..., axis, None], b.arange(count)
        step = b.asarray(length - size, shift.dtype) / b.asarray(
            b.larger(count - 1, 1), shift.dtype
        )
        moved, origin = (
            (y * step).astype(dtypes.int32) for y in (here.astype(shift.dtype) + shift, shift)
        )
        taps = b.where(here == count - 1, length - size, moved - origin)[..., None] + b.arange(size)
        others = [2 + i for i in range(2 * rank) if i % rank != axis]
        flat = flat * length + b.expand_dims(taps, others)
    flat = b.flatten(flat, 2 + rank)
    values = b.take_along_axis(b.flatten(x, 2), b.flatten(flat, 2), 2)
    return _largest_with_index(b.reshape(values, b.sizes(flat)), flat)


def _lowering(pool: Callable[..., Any], rank: int) -> Callable[..., Any]:
    return lambda x, *settings: batched(lambda images: pool(images, *settings), x, rank)


for _name, _pool in {
    "max_pool{}d": _max_pool,
    "max_pool{}d_with_indices": _max_pool_with_indices,
    "avg_pool{}d": _avg_pool,
    "adaptive_avg_pool{}d": _adaptive_avg_pool,
    "_adaptive_avg_pool{}d": _adaptive_avg_pool,
    "adaptive_max_pool{}d": _adaptive_max_pool,
}.items():
    for _rank in (1, 2, 3):
        if _packet := getattr(aten, _name.format(_rank), None):
            lowers(_packet.default)(_lowering(_pool, _rank))
