"""Sorting, order statistics, searching and counting. Sorts are stable, and NaN is the largest."""

from collections.abc import Callable

import numpy as np

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane.ir.dtypes import DType
from corelane_torch.lowerings.common import as_vector, like, not_negative
from corelane_torch.lowerings.registry import aten, lowers

_SEARCHED_LENGTH = 10
"""`isin` sorts and searches a list of this many members or more, and compares a shorter one."""


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Tensor, Tensor]:
    order = b.argsort(as_vector(x), dim, descending=descending)
    return like(b.take_along_axis(as_vector(x), order, dim), x), like(order, x)


@lowers(aten.topk.default)
def topk(x: Tensor, k: Size, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        return sort(x)
    b.require(k <= b.size(x, dim), "k is larger than the size of the dimension")
    order = b.read_window(b.argsort(x, dim, descending=largest), {dim: slice(k)})
    return b.take_along_axis(x, order, dim), order


def _order_statistic(
    x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor], Size]
) -> tuple[Tensor, Tensor]:
    """The element at position `rank(ordered)` in sorted order, and its index."""
    if not x.ndim:
        return sort(x)
    ordered, order = sort(x, dim)
    shape = b.sizes(x)
    shape[dim] = 1
    chosen = b.broadcast_to(b.as_index(rank(ordered)), shape)
    value, index = (b.take_along_axis(source, chosen, dim) for source in (ordered, order))
    return (value, index) if keepdim else (b.squeeze(value, dim), b.squeeze(index, dim))


@lowers(aten.kthvalue.default)
def kthvalue(x: Tensor, k: Size, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _order_statistic(x, dim, keepdim, lambda _: k - 1)


def _count_not_nan(x: Tensor, dim: int) -> Tensor:
    return b.sum((~b.isnan(x)).astype(dtypes.int32), dim, keepdims=True)


@lowers(aten.median.dim)
def median(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    def middle_or_first_nan(ordered: Tensor) -> Tensor:
        numbers = _count_not_nan(ordered, dim)
        return b.where(numbers < b.size(x, dim), numbers, (numbers - 1) // 2)

    return _order_statistic(x, dim, keepdim, middle_or_first_nan)


@lowers(aten.nanmedian.dim)
def nanmedian(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _order_statistic(
        x, dim, keepdim, lambda y: b.maximum(_count_not_nan(y, dim) - 1, 0) // 2
    )


@lowers(aten.median.default)
def median_of_all(x: Tensor) -> Tensor:
    return b.asarray(np.nan, x.dtype) if x.spec.size == 0 else median(b.flatten(x), 0, False)[0]


@lowers(aten.nanmedian.default)
def nanmedian_of_all(x: Tensor) -> Tensor:
    return b.asarray(np.nan, x.dtype) if x.spec.size == 0 else nanmedian(b.flatten(x), 0, False)[0]


@lowers(aten.mode.default)
def mode(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    def end_of_longest_run(ordered: Tensor) -> Tensor:
        here = b.positions(ordered, dim)
        previous = b.take(ordered, b.maximum(b.flatten(here) - 1, 0), dim)
        run_start = b.accumulate(b.where(ordered != previous, here, 0), dim, "max")
        return b.argmax(here - run_start, dim, keepdims=True)

    return _order_statistic(x, dim, keepdim, end_of_longest_run)


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar, compare="boundaries x")
def searchsorted(
    boundaries: Tensor,
    x: Tensor,
    *,
    right: bool,
    out_int32: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Binary search. Each iteration decides one bit of the result."""
    if sorter is not None:
        boundaries = b.take_along_axis(boundaries, sorter, -1)
    values = b.flatten(x) if boundaries.ndim == 1 else x
    length = b.size(boundaries, -1)

    def refine(found: Tensor, step: Size) -> list[Tensor]:
        probe = b.take_along_axis(boundaries, b.minimum(found + step, length) - 1, -1)
        stops = probe > values if right or side == "right" else probe >= values
        return [
            b.where(stops | (found + step > length), found, found + step),
            b.as_index(step // 2),
        ]

    found = b.full_like(values, 0, dtypes.int32)
    if isinstance(length, Tensor):
        start = b.where(length > 0, 2**30, b.as_index(0))
        found, _ = b.while_loop(lambda _, step: step > 0, refine, [found, start])
    else:
        for bit in reversed(range(length.bit_length())):
            found, _ = refine(found, 1 << bit)
    return b.reshape(found, b.sizes(x))


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar, compare="x boundaries")
def bucketize(x: Tensor, boundaries: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    return searchsorted(boundaries, x, right=right)


@lowers(aten.isin.Tensor_Tensor, aten.isin.Scalar_Tensor, compare="x members")
def isin(x: Tensor, members: Tensor, *, assume_unique: bool, invert: bool) -> Tensor:
    """torch's decomposition searches too, but a NaN among the members misleads it."""
    members = b.flatten(members)
    if members.spec.size in range(_SEARCHED_LENGTH):
        is_member = b.any(x[..., None] == members, -1)
    else:
        ordered, _ = sort(members)
        keys = b.where(b.isnan(ordered), np.inf, ordered) if x.dtype in dtypes.FLOAT else ordered
        position = searchsorted(keys, x, right=False)
        nearest = b.take(b.pad(ordered, [(0, 1)]), position, 0)
        is_member = (position < b.size(members, 0)) & (nearest == x)
    return ~is_member if invert else is_member


@lowers(aten.bincount.default)
def bincount(x: Tensor, weights: Tensor | None, minlength: Size, *, dtype: DType) -> Tensor:
    bins = b.as_index(not_negative(x) if x.dtype in dtypes.SIGNED else x)
    count = b.maximum(b.amax(b.pad(bins, [(0, 1)], value=-1)) + 1, minlength)
    amounts = b.full_like(bins, 1, dtype) if weights is None else weights.astype(dtype)
    return b.put_along_axis(b.full([count], 0, dtype), bins, amounts, 0, combine="add")


@lowers(aten.histc.default)
def histc(x: Tensor, bins: int, min: float, max: float) -> Tensor:
    # Not widened: in half precision, torch's rounding decides which bin an element is in.
    values = b.flatten(x)
    low, high = b.asarray(min, values.dtype), b.asarray(max, values.dtype)
    if min == max and x.spec.size != 0:
        low, high = b.amin(values), b.amax(values)
    margin = (low == high).astype(values.dtype)
    low, high = low - margin, high + margin
    inside = (values >= low) & (values <= high)
    # For large values the margin rounds away here. In torch it does so only in half precision.
    lone_bin = 0 if values.dtype in dtypes.HALF else bins // 2
    position = b.where(low < high, (values - low) * bins / (high - low), lone_bin)
    index = b.where(inside, position, 0).astype(dtypes.int32)
    empty, ones = b.full([bins], 0, dtypes.int32), inside.astype(dtypes.int32)
    counts = b.put_along_axis(empty, b.minimum(index, bins - 1), ones, 0, combine="add")
    return counts.astype(x.dtype)
