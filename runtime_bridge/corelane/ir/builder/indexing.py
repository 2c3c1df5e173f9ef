"""Reading and replacing parts of tensors. Negative indices count from the end."""

from collections.abc import Mapping, Sequence
from typing import Any

from corelane.errors import IRError
from corelane.ir import ops
from corelane.ir.builder.core import Size, Tensor, as_index, emit, is_static
from corelane.ir.builder.elementwise import clip, where
from corelane.ir.builder.shapes import (
    broadcast_arrays,
    broadcast_to,
    expand_dims,
    moveaxis,
    size,
    sizes,
    squeeze,
    stack,
    transpose,
)
from corelane.ir.types import normalize_axis

__all__ = [
    "argwhere", "gather", "put_along_axis", "read_window", "scatter", "take", "take_along_axis",
    "write_window",
]  # fmt: skip

END = 2**31 - 1
"""The slice bound that means "to the end", for an axis of any size."""

Window = Mapping[int, slice]
"""Slices by axis. Axes that are not listed are taken whole."""


def _bounds(x: Tensor, window: Window) -> tuple[list[Size], list[Size], list[int]]:
    starts: list[Size] = [0] * x.ndim
    ends: list[Size] = [END if n is None else n for n in x.shape]
    strides = [1] * x.ndim
    for axis, part in window.items():
        for bounds, bound in ((starts, part.start), (ends, part.stop)):
            if bound is not None:
                bounds[axis] = _clamp(bound, x.shape[axis])
        strides[axis] = 1 if part.step is None else min(int(part.step), END)
    return starts, ends, strides


def _clamp(bound: Size, length: int | None) -> Size:
    if isinstance(bound, Tensor):
        return clip(bound, -END, END) if bound.dtype.itemsize == 8 else bound
    return max(-END, min(bound, END)) if length is None else slice(bound).indices(length)[1]


def _is_whole(x: Tensor, starts: list[Size], ends: list[Size], strides: list[int]) -> bool:
    return all(
        is_static(start, 0) and is_static(end, END if n is None else n) and stride == 1
        for n, start, end, stride in zip(x.shape, starts, ends, strides, strict=True)
    )


def read_window(x: Tensor, window: Window) -> Tensor:
    """Slice `x`: `window` maps axes to slices, and the other axes are taken whole.

    Bounds are static or dynamic sizes, clamped as in Python. Steps must be static and positive.
    """
    bounds = _bounds(x, window)
    return x if _is_whole(x, *bounds) else emit(ops.Slice, x, *bounds)


def write_window(x: Tensor, window: Window, update: Tensor) -> Tensor:
    """A copy of `x` with `read_window(x, window)` replaced by `update`, of that shape and dtype."""
    bounds = _bounds(x, window)
    return update if _is_whole(x, *bounds) else emit(ops.SliceUpdate, x, *bounds, update)


def covered_by(indices: Tensor, x: Tensor, along: int | None) -> Window:
    """The corner of `x` that has the sizes of `indices`, on every axis but `along`."""
    return {
        axis: slice(size(indices, axis))
        for axis in range(x.ndim)
        if along is None or axis != along % x.ndim
        if x.shape[axis] is None or x.shape[axis] != indices.shape[axis]
    }


def element_slice(index: Size) -> slice:
    """The slice that holds just the element at `index`."""
    if isinstance(index, Tensor):
        return slice(index, where(index == -1, END, index + 1))
    return slice(index, None if index == -1 else index + 1)


def _subscript(x: Tensor, key: Any) -> Tensor:
    """NumPy's basic indexing: sizes, slices with a positive step, `None` and `...`."""
    key = key if isinstance(key, tuple) else (key,)
    consumed = sum(part is not None and part is not Ellipsis for part in key)
    if consumed > x.ndim:
        raise IRError(f"too many indices for {x.spec}")
    window: dict[int, slice] = {}
    dropped: list[int] = []
    added: list[int] = []
    axis = 0
    for part in key:
        if part is None:
            added.append(axis - len(dropped) + len(added))
        elif part is Ellipsis:
            axis += x.ndim - consumed
        else:
            window[axis] = part if isinstance(part, slice) else element_slice(part)
            dropped += [] if isinstance(part, slice) else [axis]
            axis += 1
    return expand_dims(squeeze(read_window(x, window), dropped), added)


Tensor.__getitem__ = _subscript


def _coordinates(indices: Sequence[Tensor]) -> Tensor:
    return stack(broadcast_arrays(*map(as_index, indices)), -1)


def gather(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """`x[i, j, ...]`, for integer tensors `indices` that broadcast and index the leading axes.

    The result has their broadcast shape followed by the remaining axes of `x`. Negative indices
    count from the end, and an index out of range fails at run time.
    """
    return emit(ops.GatherNd, x, _coordinates(indices))


def scatter(x: Tensor, indices: Sequence[Tensor], updates: Tensor) -> Tensor:
    """A copy of `x` with `gather(x, indices)` replaced by `updates`.

    `updates` has the dtype of `x`, and broadcasts to the shape that `gather` returns.
    """
    coordinates = _coordinates(indices)
    shape = sizes(coordinates)[:-1] + sizes(x)[len(indices) :]
    return emit(ops.ScatterNd, x, coordinates, broadcast_to(updates, shape))


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Select along `axis`, which the shape of the integer tensor `indices` replaces in the result.

    Negative indices count from the end, and an index out of range fails at run time.
    """
    axis = normalize_axis(axis, x.ndim)
    taken = gather(moveaxis(x, axis, 0), [indices])
    order = list(range(taken.ndim))
    new, others = order[: indices.ndim], order[indices.ndim :]
    return transpose(taken, others[:axis] + new + others[axis:])


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """For each position, the element of `x` that the integer `indices` selects along `axis`.

    The result has the shape of `indices`, which must match `x` on every other axis: unlike NumPy,
    this does not broadcast. An index out of range fails at run time.
    """
    return emit(ops.GatherAlongAxis, x, as_index(indices), normalize_axis(axis, x.ndim))


def put_along_axis(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, *, combine: str | None = None
) -> Tensor:
    """A copy of `x` with `updates` written where `take_along_axis(x, indices, axis)` reads.

    `updates` has the shape of `indices` and the dtype of `x`. With `combine` set to "add", "mul",
    "max" or "min", updates are combined with the old elements instead of replacing them.
    """
    axis = normalize_axis(axis, x.ndim)
    return emit(ops.ScatterAlongAxis, x, as_index(indices), updates, axis, mode=combine)


def argwhere(x: Tensor) -> Tensor:
    """The coordinates of the non-zero elements of a real or bool tensor, in row-major order.

    The result is int32 of shape (count, x.ndim), where count is dynamic.
    """
    return emit(ops.NonZero, x)
