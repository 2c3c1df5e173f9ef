"""Sizes, new tensors and rearrangements, with NumPy's names. Any size may be dynamic."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from corelane.ir import dtypes, ops
from corelane.ir.builder.core import (
    Size,
    Tensor,
    TensorLike,
    as_index,
    asarray,
    constant,
    current,
    emit,
    is_static,
    refine,
    signed,
    static_shape,
)
from corelane.ir.builder.elementwise import maximum, minimum, where
from corelane.ir.dtypes import DType
from corelane.ir.ops.shape import with_size
from corelane.ir.types import normalize_axes, normalize_axis

__all__ = [
    "along", "arange", "broadcast_arrays", "broadcast_sizes", "broadcast_to", "concatenate",
    "expand_dims", "flatten", "flip", "full", "full_like", "larger", "moveaxis", "pad", "positions",
    "product", "reshape", "size", "sizes", "smaller", "squeeze", "stack", "swapaxes", "tile",
    "transpose", "with_rank",
]  # fmt: skip


def size(x: Tensor, axis: int) -> Size:
    """The size of one axis: an int if it is static, and otherwise a 0-d int32 tensor."""
    axis = normalize_axis(axis, x.ndim)
    if (static := x.shape[axis]) is not None:
        return static

    def measure() -> Tensor:
        return signed(emit(ops.GetShape, x))[axis]

    return current().once((x.value, axis), measure)


def sizes(x: Tensor) -> list[Size]:
    """`size` of every axis. Unlike `x.shape`, this can be passed to functions that take a shape."""
    return [size(x, axis) for axis in range(x.ndim)]


def product(factors: Iterable[Size]) -> Size:
    """The product of sizes: an int if they all are ints, and otherwise a 0-d tensor."""
    factors = list(factors)
    result: Size = math.prod(n for n in factors if not isinstance(n, Tensor))
    for factor in factors:
        if isinstance(factor, Tensor):
            result = factor if is_static(result, 1) else factor * result
    return result


def larger(m: Size, n: Size) -> Size:
    """The larger of two sizes: an int if both are ints, and otherwise a 0-d tensor."""
    return maximum(m, n) if isinstance(m, Tensor) or isinstance(n, Tensor) else max(m, n)


def smaller(m: Size, n: Size) -> Size:
    """The smaller of two sizes: an int if both are ints, and otherwise a 0-d tensor."""
    return minimum(m, n) if isinstance(m, Tensor) or isinstance(n, Tensor) else min(m, n)


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """The elements of `x`, in row-major order, with a new `shape`. One size may be -1."""
    if None not in x.shape and static_shape(shape) == x.shape:
        return x
    return full(shape, 0, x.dtype) if 0 in static_shape(shape) else emit(ops.Reshape, x, shape)


def flatten(x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
    """Merge the axes `start:stop`, read as a Python slice, into one. `stop` is excluded."""
    shape = sizes(x)
    after = [] if stop is None else shape[stop:]
    merged = shape[start:stop]
    return x if len(merged) == 1 else reshape(x, [*shape[:start], product(merged), *after])


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Permute the axes: axis `i` of the result is axis `axes[i]` of `x`."""
    permutation = normalize_axes(axes, x.ndim)
    return x if permutation == list(range(x.ndim)) else emit(ops.Transpose, x, permutation)


def swapaxes(x: Tensor, first: int, second: int) -> Tensor:
    """Exchange the axes `first` and `second`."""
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return transpose(x, axes)


def moveaxis(x: Tensor, source: int, destination: int) -> Tensor:
    """Move the axis `source` to position `destination`, keeping the order of the others."""
    axes = list(range(x.ndim))
    axes.insert(normalize_axis(destination, x.ndim), axes.pop(source))
    return transpose(x, axes)


def _as_list(axes: int | Iterable[int]) -> list[int]:
    return [axes] if isinstance(axes, int) else list(axes)


def expand_dims(x: Tensor, axes: int | Iterable[int]) -> Tensor:
    """Insert axes of size 1. `axes` are their positions in the result."""
    axes = _as_list(axes)
    return emit(ops.ExpandDims, x, sorted(normalize_axes(axes, x.ndim + len(axes)))) if axes else x


def squeeze(x: Tensor, axes: int | Iterable[int]) -> Tensor:
    """Remove `axes`, each of which must have size 1."""
    axes = sorted(normalize_axes(_as_list(axes), x.ndim))
    x = refine(x, tuple(1 if axis in axes else None for axis in range(x.ndim)))
    return emit(ops.ShrinkDims, x, axes) if axes else x


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Add leading axes of size 1 until `x` has `rank` axes. A higher rank is left as it is."""
    return expand_dims(x, range(rank - x.ndim))


def broadcast_to(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Repeat `x` along its axes of size 1, and along new leading axes, to fill `shape`."""
    if None not in x.shape and static_shape(shape) == x.shape:
        return x
    return emit(ops.BroadcastTo, x, shape)


def broadcast_sizes(*shapes: Sequence[Size]) -> list[Size]:
    """The shape that `shapes` broadcast to. It does not check that they are compatible."""
    rank = max(map(len, shapes))
    result: list[Size] = []
    for axis in range(-rank, 0):
        column = (shape[axis] for shape in shapes if len(shape) >= -axis)
        candidates = [n for n in column if not is_static(n, 1)] or [1]
        chosen = next((n for n in candidates if not isinstance(n, Tensor)), candidates[0])
        if isinstance(chosen, Tensor):
            for other in candidates[1:]:
                chosen = where(chosen == 1, other, chosen)
        result.append(chosen)
    return result


def broadcast_arrays(*tensors: Tensor) -> list[Tensor]:
    """Each tensor broadcast to the shape that they all broadcast to. Their dtypes may differ."""
    if len(tensors) == 1:
        return list(tensors)
    shape = broadcast_sizes(*map(sizes, tensors))
    return [broadcast_to(x, shape) for x in tensors]


def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join one or more tensors along `axis`. Their dtypes and their other sizes must match."""
    axis = normalize_axis(axis, tensors[0].ndim)
    pieces = [x for x in tensors if x.shape[axis : axis + 1] != (0,)] or tensors[:1]
    if len(pieces) == 1:
        return pieces[0]
    # Apple's verifier needs the other axes to be equally static in every piece.
    shared = with_size(ops.Concat.infer(axis, *(x.spec for x in pieces)).shape, axis, None)
    return emit(ops.Concat, axis, *(refine(x, shared) for x in pieces))


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape and dtype along a new axis, at position `axis` of the result."""
    return concatenate([expand_dims(x, axis) for x in tensors], axis)


def tile(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    """Repeat `x` `repeats[i]` times along axis `i`. Extra counts add leading axes to `x`."""
    x = with_rank(x, len(repeats))
    if any(is_static(count, 0) for count in repeats):
        return full(list(map(product, zip(sizes(x), repeats, strict=True))), 0, x.dtype)
    return x if all(is_static(count, 1) for count in repeats) else emit(ops.Tile, x, repeats)


def flip(x: Tensor, axes: int | Iterable[int]) -> Tensor:
    """Reverse the order of the elements along `axes`."""
    axes = _as_list(axes)
    return emit(ops.Reverse, x, normalize_axes(axes, x.ndim)) if axes else x


def pad(
    x: Tensor,
    widths: Sequence[tuple[Size, Size]],
    *,
    mode: str = "constant",
    value: TensorLike = 0,
) -> Tensor:
    """Pad the last `len(widths)` axes, each by a pair of non-negative sizes (before, after).

    `mode` is "constant", "reflect", "replicate" or "circular", as in PyTorch. The constant is
    `value`, a number or a 0-d tensor, which is cast to the dtype of `x`.
    """
    amounts = [0, 0] * (x.ndim - len(widths)) + [n for pair in widths for n in pair]
    if all(is_static(n, 0) for n in amounts):
        return x
    if 0 in x.shape[: x.ndim - len(widths)]:  # Core AI refuses to reflect an empty batch.
        mode = "constant"
    return emit(ops.Pad, x, amounts, asarray(value, x.dtype), mode=mode)


def full(shape: Sequence[Size], value: TensorLike, dtype: DType) -> Tensor:
    """A tensor of `shape` filled with `value`, which is cast to `dtype`."""
    return broadcast_to(asarray(value, dtype), shape)


def full_like(x: Tensor, value: TensorLike, dtype: DType | None = None) -> Tensor:
    """A tensor with the shape of `x`, filled with `value`. `dtype` defaults to that of `x`."""
    return full(sizes(x), value, dtype or x.dtype)


def arange(count: Size) -> Tensor:
    """The int32 vector `0, 1, ..., count - 1`. Its length is dynamic if `count` is a tensor."""
    if not isinstance(count, Tensor) and count <= 8:
        return constant(np.arange(count), dtypes.int32)
    return emit(ops.Range, as_index(0), as_index(count), as_index(1), shape=static_shape([count]))


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Reshape a 1-d tensor to `rank` axes, all of size 1 except `axis`, for broadcasting."""
    axis = normalize_axis(axis, rank)
    return expand_dims(vector, [other for other in range(rank) if other != axis])


def positions(x: Tensor, axis: int) -> Tensor:
    """Each element's int32 index along `axis`, with size 1 on the other axes of `x`."""
    return along(arange(size(x, axis)), axis, x.ndim)
