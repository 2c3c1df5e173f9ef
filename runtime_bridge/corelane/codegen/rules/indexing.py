"""Slices, gathers and scatters. Indices are checked at once, even if what they select is lazy."""

from collections.abc import Callable, Sequence
from functools import partial

from corelane.codegen import views
from corelane.codegen.c_types import literal
from corelane.codegen.expressions import Index, Load, Tensor, apply, cast
from corelane.codegen.rules.reductions import COMBINERS, overall
from corelane.codegen.rules.table import Context, rule
from corelane.codegen.sizes import Size, Sizes, is_non_negative
from corelane.codegen.storing import array_of, copy, read, reusable, stored, write
from corelane.ir import dtypes, ops
from corelane.ir.builder.indexing import END
from corelane.ir.ops.shape import with_size
from corelane.ir.types import normalize_axis


@rule(ops.Slice)
def window(g: Context, x: Tensor, starts: Sizes, ends: Sizes, strides: Sequence[int]) -> Tensor:
    for axis, (start, end, step) in enumerate(zip(starts, ends, strides, strict=True)):
        first, last = (_clamped(g, bound, x.shape[axis]) for bound in (start, end))
        if isinstance(first, int) and isinstance(last, int):
            size: Size = len(range(first, last, step))
        elif step == 1 and is_non_negative(last - first):
            size = last - first
        else:
            size = g.define(f"range_length({first}, {last}, {step})")
        x = views.narrow(g, x, axis, first, size, step)
    return x


def _clamped(g: Context, bound: Size, size: Size) -> Size:
    if isinstance(bound, int) and isinstance(size, int):
        return slice(bound, None).indices(size)[0]
    if is_non_negative(bound) and is_non_negative(size - bound):
        return bound
    return size if bound == END else g.define(f"slice_bound({bound}, {size})")


def _checked(g: Context, indices: Tensor, size: Size, axis: int, key: object) -> Tensor:
    """As int64 that count from the start. Ops that share their indices pass the same `key`."""
    sizes = Tensor.counting(indices.shape, size)

    def check() -> None:
        nothing = literal(dtypes.lowest(dtypes.int64), dtypes.int64)
        choice = f"{{0}} < -{{1}} || {{0}} >= {{1}} ? {{0}} : {nothing}"
        (bad,) = read(g, overall(g, apply(choice, dtypes.int64, indices, sizes), ops.ReduceMax))
        message = "index ", bad, f" is out of bounds for axis {axis} with size ", size
        g.require(f"{bad} == {nothing}", *message)

    known = array_of(indices)
    if known is None or not isinstance(size, int) or ((known < -size) | (known >= size)).any():
        # A state may have been written since the last check.
        g.once((object() if indices.states else key, axis, size), check)
    return apply("{0} < 0 ? {0} + {1} : {0}", dtypes.int64, indices, sizes)


def _gather(
    g: Context, x: Tensor, shape: Sizes, axes: Sequence[int | None], chosen: dict[int, Tensor]
) -> Tensor:
    """Axis `i` of the result follows `axes[i]` of `x`, and `chosen` indexes the other axes."""
    view = (x if x.view and x.is_cheap else stored(g, x)).view
    assert view
    source, index = view
    strides = tuple(0 if axis is None else index.strides[axis] for axis in axes)
    shifts = tuple((indices.node, index.strides[axis]) for axis, indices in chosen.items())
    return Tensor(Load(source, Index(index.offset, strides), shifts), shape, x.dtype)


def take(g: Context, x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """Select along an axis, by a vector of positions that are known to exist."""
    shape, others = with_size(x.shape, axis, positions.shape[0]), range(x.rank)
    along = views.select_axes(g, positions, [0 if other == axis else None for other in others])
    axes = [None if other == axis else other for other in others]
    return _gather(g, x, shape, axes, {axis: views.broadcast(g, along, shape)})


@rule(ops.GatherNd)
def gather_nd(g: Context, x: Tensor, indices: Tensor) -> Tensor:
    *batch, depth = indices.shape
    assert isinstance(depth, int)
    shape, rest, chosen = (*batch, *x.shape[depth:]), range(depth, x.rank), {}
    indices = reusable(g, indices)
    for axis in range(depth):
        column = views.narrow(g, indices, len(batch), axis, 1)
        column = views.select_axes(g, column, [*range(len(batch)), *[None] * len(rest)])
        positions = _checked(g, column, x.shape[axis], axis, indices.node)
        chosen[axis] = views.repeat(g, positions, shape)
    return _gather(g, x, shape, [*[None] * len(batch), *rest], chosen)


@rule(ops.GatherAlongAxis)
def gather_along_axis(g: Context, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    indices = reusable(g, indices)
    for other in set(range(x.rank)) - {axis}:
        own, given = x.shape[other], indices.shape[other]
        g.require_equal(own, given, "indices of size ", given, " do not fit a size of ", own)
    axes = [None if other == axis else other for other in range(x.rank)]
    positions = _checked(g, indices, x.shape[axis], axis, (indices.node, "along"))
    return _gather(g, x, indices.shape, axes, {axis: positions})


def _replace(g: Context, x: Tensor, select: Callable[[Tensor], Tensor], update: Tensor) -> Tensor:
    """`x` with `update` written to, or combined into, what `select` reads of it."""
    result = x if g.writes_in_place else copy(g, x)
    target = select(result)
    for own, given in zip(target.shape, update.shape, strict=True):
        g.require_equal(own, given, "cannot write a size of ", given, " over a size of ", own)
    target = Tensor(target.node, update.shape, target.dtype)
    if g.writes_in_place:
        write(g, target, copy(g, target), call=g.call_on_failure, in_order=not target.view)
    if combiner := COMBINERS.get(g.current.mode):
        update = apply(combiner, x.dtype, target, cast(update, x.dtype))
    # Indices may repeat, and the last write must win.
    write(g, target, update, in_order=not target.view)
    return result


@rule(ops.SliceUpdate)
def slice_update(
    g: Context, x: Tensor, starts: Sizes, ends: Sizes, strides: Sequence[int], update: Tensor
) -> Tensor:
    return _replace(g, x, partial(window, g, starts=starts, ends=ends, strides=strides), update)


@rule(ops.ScatterNd)
def scatter_nd(g: Context, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _replace(g, x, partial(gather_nd, g, indices=indices), updates)


@rule(ops.ScatterAlongAxis)
def scatter_along_axis(
    g: Context, x: Tensor, indices: Tensor, updates: Tensor, axis: int
) -> Tensor:
    return _replace(g, x, partial(gather_along_axis, g, indices=indices, axis=axis), updates)
