"""Ops that rearrange elements, or make tensors from sizes."""

from collections.abc import Sequence

from corelane.codegen import views
from corelane.codegen.expressions import Tensor, apply, cast
from corelane.codegen.folding import vector_of
from corelane.codegen.rules.indexing import take
from corelane.codegen.rules.table import Context, rule
from corelane.codegen.sizes import Size, Sizes, count_text, is_non_negative, product, static
from corelane.codegen.storing import axis_order, empty, read, reusable, write
from corelane.ir import dtypes, ops
from corelane.ir.ops.shape import with_size
from corelane.ir.types import normalize_axes, normalize_axis

_PADDED_POSITIONS = {
    "replicate": "min(max({0}, 0ll), {1} - 1)",
    "circular": "({0} % {1} + {1}) % {1}",
    "reflect": "reflect({0}, {1})",
}


@rule(ops.GetShape)
def get_shape(g: Context, x: Tensor) -> Tensor:
    return vector_of(x.shape, (x.rank,), dtypes.uint32)


@rule(ops.Reshape)
def reshape(g: Context, x: Tensor, wanted: Sizes) -> Tensor:
    count, shape = product(x.shape), list(wanted)
    for axis, size in enumerate(wanted):
        if not is_non_negative(size):  # It is, or may be, the one that is inferred.
            others = count_text(wanted[:axis] + wanted[axis + 1 :])
            g.require(f"{size} >= 0 || {others} > 0", "cannot infer a size of the new shape")
            rest = static([size, count, product(wanted[:axis] + wanted[axis + 1 :])])
            inferred = f"{size} < 0 ? {count} / {others} : {size}"
            shape[axis] = rest[1] // rest[2] if rest and rest[2] > 0 else g.define(inferred)
    fits = count == product(shape) or f"{count} == {count_text(shape)}"
    g.require(fits, "cannot reshape ", count, " elements into a shape that has ", product(shape))
    return views.reshape(g, x, shape)


@rule(ops.Transpose)
def transpose(g: Context, x: Tensor, permutation: Sequence[int]) -> Tensor:
    return views.select_axes(g, x, permutation)


@rule(ops.ExpandDims)
def expand_dims(g: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    rank, kept = x.rank + len(axes), iter(range(x.rank))
    added = normalize_axes(axes, rank)
    return views.select_axes(g, x, [None if axis in added else next(kept) for axis in range(rank)])


@rule(ops.ShrinkDims)
def shrink_dims(g: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    dropped = normalize_axes(axes, x.rank)
    return views.select_axes(g, x, [axis for axis in range(x.rank) if axis not in dropped])


@rule(ops.BroadcastTo)
def broadcast_to(g: Context, x: Tensor, shape: Sizes) -> Tensor:
    return views.broadcast(g, x, tuple(map(g.as_size, shape)))


@rule(ops.Reverse)
def reverse(g: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in normalize_axes(axes, x.rank):
        x = views.narrow(g, x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@rule(ops.Concat)
def concat(g: Context, axis: int, *pieces: Tensor) -> Tensor:
    axis = normalize_axis(axis, pieces[0].rank)
    columns = zip(*(x.shape for x in pieces), strict=True)
    shape = tuple(min(sizes, key=lambda size: not isinstance(size, int)) for sizes in columns)
    starts: list[Size] = [0]
    for x in pieces:
        starts.append(starts[-1] + x.shape[axis])
    order = axis_order(pieces[-1])
    if pieces[-1].shape[axis] == 1 and pieces[-1].shape[-1] != 1:
        order = [axis, *(other for other in order if other != axis)]  # Each piece stays whole.
    result = empty(g, with_size(shape, axis, starts[-1]), pieces[0].dtype, order)
    for x, start in zip(pieces, starts, strict=False):
        target = views.narrow(g, result, axis, start, x.shape[axis])
        write(g, target, views.with_shape(g, x, target.shape))
    return result


@rule(ops.Tile)
def tile(g: Context, x: Tensor, repeats: Sizes) -> Tensor:
    pairs = list(zip(map(g.as_size, repeats), x.shape, strict=True))
    spread = views.select_axes(g, x, [item for axis in range(x.rank) for item in (None, axis)])
    repeated = views.broadcast(g, spread, tuple(size for pair in pairs for size in pair))
    return views.reshape(g, repeated, list(map(product, pairs)))


@rule(ops.Pad)
def pad(g: Context, x: Tensor, padding: Sizes, value: Tensor) -> Tensor:
    amounts = list(map(g.as_size, padding))
    before = amounts[::2]
    shape = tuple(a + n + z for a, n, z in zip(before, x.shape, amounts[1::2], strict=True))
    if g.current.mode != "constant":
        for axis in (axis for axis in range(x.rank) if shape[axis] != x.shape[axis]):
            size, length = x.shape[axis], shape[axis]
            g.require(f"{size} > 0 || {length} == 0", f"cannot extend the empty axis {axis}")
            operands = (
                Tensor.counting((length,), 0 - before[axis], (1,)),
                Tensor.counting((length,), size),
            )
            x = take(g, x, axis, apply(_PADDED_POSITIONS[g.current.mode], dtypes.int64, *operands))
        return x
    inner = result = empty(g, shape, x.dtype, axis_order(x))
    value = reusable(g, value)
    for axis, size in enumerate(x.shape):
        for start, length in ((0, before[axis]), (before[axis] + size, amounts[2 * axis + 1])):
            border = views.narrow(g, inner, axis, start, length)
            write(g, border, views.broadcast(g, value, border.shape))
        inner = views.narrow(g, inner, axis, before[axis], size)
    write(g, inner, x)
    return result


@rule(ops.Range)
def arange(g: Context, *bounds: Tensor) -> Tensor:
    (start,), (stop,), (step,) = (read(g, bound) for bound in bounds)
    g.require(f"{step} != 0", "division by zero")
    if step == 1 and is_non_negative(stop - start):
        length = stop - start
    else:
        length = g.define(f"range_length({start}, {stop}, {step})")
    return cast(Tensor.counting((length,), start, (step,)), bounds[0].dtype)
