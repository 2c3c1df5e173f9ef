"""Writing by slice, index and mask. Each is one write into its operand, so state is not copied."""

from collections.abc import Sequence

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane.ir.builder.indexing import covered_by
from corelane_torch.lowerings.arithmetic import scaled
from corelane_torch.lowerings.common import as_vector, like, not_negative
from corelane_torch.lowerings.indexing import AdvancedIndex, element_window
from corelane_torch.lowerings.registry import aten, lowers


@lowers(aten.slice_scatter.default, promote="source")
def slice_scatter(
    x: Tensor, source: Tensor, dim: int, start: Size | None, end: Size | None, step: int
) -> Tensor:
    return b.write_window(x, {dim: slice(start, end, step)}, source)


@lowers(aten.select_scatter.default, promote="source")
def select_scatter(x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    return b.write_window(x, element_window(x, dim, index), b.expand_dims(source, dim))


@lowers(aten.index_put.default, aten._unsafe_index_put.default, promote="values")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    masks = [index for index in indices if index is not None]
    if len(masks) == 1 and masks[0].dtype == dtypes.bool_ and values.spec.size == 1:
        trailing = x.ndim - masks[0].ndim - [index is None for index in indices].index(False)
        mask, value = b.expand_dims(masks[0], range(-trailing, 0)), b.reshape(values, [])
        return b.where(mask, x + value if accumulate else value, x)

    key = AdvancedIndex.of(indices)
    coordinates = _coordinates(x, key, depth=x.ndim if accumulate else key.axes[-1] + 1)
    rank = x.ndim - len(key.axes) + key.rank
    values = b.squeeze(values, range(values.ndim - rank))
    if not accumulate:
        return b.scatter(x, coordinates, values)
    # Gather the flat positions instead of computing them, so that each index is bounds-checked.
    flat = b.gather(b.reshape(b.arange(b.product(b.sizes(x))), b.sizes(x)), coordinates)
    updates = b.flatten(b.broadcast_to(values, b.sizes(flat)))
    return b.reshape(_combine(b.flatten(x), b.flatten(flat), updates, 0, "add"), b.sizes(x))


def _coordinates(x: Tensor, key: AdvancedIndex, depth: int) -> list[Tensor]:
    """An index for each of the first `depth` axes, laid out as the axes of `x[key]` are."""
    whole = [axis for axis in range(depth) if axis not in key.axes]
    rank = len(whole) + key.rank
    after = len(whole) - key.position
    by_axis = {
        axis: b.expand_dims(index, range(-after, 0))
        for axis, index in zip(key.axes, key.indices, strict=True)
    }
    for order, axis in enumerate(whole):
        place = order if order < key.position else order + key.rank
        by_axis[axis] = b.along(b.arange(b.size(x, axis)), place, rank)
    return [by_axis[axis] for axis in range(depth)]


@lowers(aten.index_copy.default)
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return index_fill(x, dim, not_negative(index), source)


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor, promote="value")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    target = as_vector(x)
    return like(index_put(target, [*[None] * (dim % target.ndim), as_vector(index)], value), x)


@lowers(aten.masked_scatter.default)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = b.broadcast_arrays(x, mask)
    chosen = b.argwhere(b.flatten(mask))[:, 0]
    values = b.take(b.flatten(source), b.arange(b.size(chosen, 0)), 0)
    return b.reshape(b.scatter(b.flatten(x), [chosen], values), b.sizes(x))


def _combine(x: Tensor, index: Tensor, updates: Tensor, dim: int, how: str | None) -> Tensor:
    if how and x.dtype == dtypes.bool_:
        numbers = x.astype(dtypes.uint8), index, updates.astype(dtypes.uint8)
        return _combine(*numbers, dim, {"add": "max", "mul": "min"}.get(how, how)).astype(bool)
    return b.put_along_axis(x, index, updates, dim, combine=how)


_COMBINE = {"add": "add", "sum": "add", "mean": "add", "multiply": "mul", "prod": "mul"}
_COMBINE |= {"amax": "max", "amin": "min"}


@lowers(aten.scatter.src, aten.scatter.value, promote="source")
@lowers(aten.scatter.reduce, aten.scatter.value_reduce, promote="source")
def scatter(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *, reduce: str | None = None
) -> Tensor:
    if index.spec.size == 0:
        return x
    target, index = as_vector(x), as_vector(not_negative(index))
    if source.ndim:
        updates = b.read_window(source, covered_by(index, source, None))
    else:
        updates = b.broadcast_to(source, b.sizes(index))
    window = covered_by(index, target, dim)
    part = _combine(b.read_window(target, window), index, updates, dim, reduce and _COMBINE[reduce])
    return like(b.write_window(target, window, part), x)


@lowers(aten.scatter_add.default)
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(x, dim, index, source, reduce="add")


@lowers(aten.scatter_reduce.two)
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool
) -> Tensor:
    if not include_self:
        low, high = dtypes.lowest(x.dtype), dtypes.highest(x.dtype)
        identity = {"add": 0, "mul": 1, "max": low, "min": high}[_COMBINE[reduce]]
        x = scatter(x, dim, index, b.asarray(identity, x.dtype))
    result = scatter(x, dim, index, source, reduce=reduce)
    if reduce != "mean":
        return result
    counts = b.full_like(x, int(include_self), dtypes.int32)
    counts = b.maximum(scatter(counts, dim, index, b.as_index(1), reduce="add"), 1).astype(x.dtype)
    return result // counts if x.dtype in dtypes.INTEGER else result / counts


def _spread(index: Tensor, dim: int, source: Tensor) -> Tensor:
    source = as_vector(source)
    return b.broadcast_to(b.along(as_vector(index), dim, source.ndim), b.sizes(source))


@lowers(aten.index_add.default, promote="x source alpha")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Tensor) -> Tensor:
    return scatter_add(x, dim, _spread(index, dim, source), scaled(source, alpha))


@lowers(aten.index_reduce.default)
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool
) -> Tensor:
    spread = _spread(index, dim, source)
    return scatter_reduce(x, dim, spread, source, reduce, include_self=include_self)


@lowers(aten.put.default)
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    flat = index_put(b.flatten(x), [b.flatten(index)], b.flatten(source), accumulate)
    return b.reshape(flat, b.sizes(x))
