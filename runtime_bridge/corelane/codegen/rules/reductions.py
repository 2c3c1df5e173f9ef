"""Reductions, softmax, scans and sorting. Each works along rows, so other axes are moved last."""

from collections.abc import Callable, Sequence
from functools import partial

from corelane.codegen import views
from corelane.codegen.c_types import flag, literal, value_type
from corelane.codegen.expressions import POLYNOMIAL_COST, Reduce, Tensor, apply, cast
from corelane.codegen.program import Kernel, block
from corelane.codegen.rules.table import RULES, Context, rule
from corelane.codegen.sizes import product
from corelane.codegen.storing import contiguous, copy, empty, read, stored, write
from corelane.ir import dtypes, ops
from corelane.ir.types import normalize_axes, normalize_axis

COMBINERS = {
    **dict.fromkeys(("add", "sum"), "{0} + {1}"),
    **dict.fromkeys(("mul", "product"), "{0} * {1}"),
    "max": "maximum({0}, {1})",
    "min": "minimum({0}, {1})",
}


def over_rows(g: Context, x: Tensor, template: str, dtype: dtypes.DType | None = None) -> Tensor:
    """A `Reduce` of the last axis, which is left with size 1."""
    x = stored(g, x) if x.has_product else x
    node = Reduce(template, dtype or x.dtype, x.shape[-1], x.node)
    return Tensor(node, (*x.shape[:-1], 1), node.dtype)


def row_sums(g: Context, x: Tensor) -> Tensor:
    return over_rows(g, x, f"sum_of<{value_type(x.dtype)}>({{0}}, {{1}})")


def row_extremes(g: Context, x: Tensor, *, sign: int) -> Tensor:
    """The maxima if `sign` is 1, and the minima if it is -1."""
    start = literal((dtypes.lowest if sign > 0 else dtypes.highest)(x.dtype), x.dtype)
    return over_rows(g, x, f"extreme_of<{sign}>({{0}}, {start}, {{1}})")


def _row_products(g: Context, x: Tensor) -> Tensor:
    return over_rows(g, x, f"product_of<{value_type(x.dtype)}>({{0}}, {{1}})")


def _row_means(g: Context, x: Tensor) -> Tensor:
    sums = row_sums(g, x)
    return apply("{0} / {1}", x.dtype, sums, Tensor.counting(sums.shape, x.shape[-1]), cost=4)


def _row_argmaxes(g: Context, x: Tensor) -> Tensor:
    length = x.shape[-1]
    g.require(f"{length} > 0", "attempt to get argmax of an empty sequence")
    return over_rows(g, x, "argmax_of({0}, {1})", dtypes.int64)


def _move_last(g: Context, x: Tensor, axis: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """With the axis last, and a function that moves the last axis back there."""
    order = list(range(x.rank))
    order.append(order.pop(normalize_axis(axis, x.rank)))
    back = [order.index(axis) for axis in range(x.rank)]
    return views.select_axes(g, x, order), lambda y: views.select_axes(g, y, back)


def reduce(
    of_rows: Callable[[Context, Tensor], Tensor], g: Context, x: Tensor, axes: int | Sequence[int]
) -> Tensor:
    """Apply a reduction of rows to these axes, which are left with size 1."""
    reduced = sorted(normalize_axes([axes] if isinstance(axes, int) else axes, x.rank))
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    shape = [*(x.shape[axis] for axis in kept), product(x.shape[axis] for axis in reduced)]
    result = of_rows(g, views.reshape(g, views.select_axes(g, x, kept + reduced), shape))
    if reduced == [x.rank - 1]:
        return result
    return views.select_axes(
        g, result, [kept.index(i) if i in kept else None for i in range(x.rank)]
    )


_OF_ROWS: dict[type[ops.Op], Callable[[Context, Tensor], Tensor]] = {
    ops.ReduceSum: row_sums,
    ops.ReduceProduct: _row_products,
    ops.ReduceMean: _row_means,
    ops.Argmax: _row_argmaxes,
    **dict.fromkeys((ops.ReduceMax, ops.AnyOf), partial(row_extremes, sign=1)),
    **dict.fromkeys((ops.ReduceMin, ops.AllOf), partial(row_extremes, sign=-1)),
}
RULES.update({kind: partial(reduce, of_rows) for kind, of_rows in _OF_ROWS.items()})


def overall(g: Context, x: Tensor, kind: type[ops.Op]) -> Tensor:
    """A reduction of all the elements."""
    return reduce(_OF_ROWS[kind], g, x, range(x.rank))


def require_all(g: Context, conditions: Tensor, message: str) -> None:
    (holds,) = read(g, overall(g, conditions, ops.AllOf))
    g.require(str(holds), message)


@rule(ops.Softmax)
def softmax(g: Context, x: Tensor, axis: int) -> Tensor:
    rows, move_back = _move_last(g, x, axis)
    rows = stored(g, rows) if rows.has_product else rows
    peaks = views.broadcast(g, row_extremes(g, rows, sign=1), rows.shape)
    weights = apply("exp({0} - {1})", x.dtype, rows, peaks, cost=POLYNOMIAL_COST)
    totals = views.broadcast(g, row_sums(g, weights), rows.shape)
    return move_back(apply("{0} / {1}", x.dtype, weights, totals, cost=4))


@rule(ops.Scan)
def scan(g: Context, x: Tensor, axis: int, reverse: bool) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    result, size = copy(g, x), x.shape[axis]
    rest = max(size - 1, 0) if isinstance(size, int) else g.define(f"max({size} - 1, 0ll)")
    first, step = (size - 1, -1) if reverse else (0, 1)
    earlier, later = (views.narrow(g, result, axis, at, rest, step) for at in (first, first + step))
    write(g, later, apply(COMBINERS[g.current.mode], x.dtype, earlier, later), in_order=True)
    return result


@rule(ops.Argsort)
def argsort(g: Context, x: Tensor, axis: int, descending: bool, stable: bool) -> Tensor:
    rows, move_back = _move_last(g, cast(x, dtypes.accumulator(x.dtype)), axis)
    given, order, kernel = contiguous(g, rows).memory, empty(g, rows.shape, dtypes.int32), Kernel(g)
    assert given and order.memory
    length = kernel.size(rows.shape[-1])
    keys = f"{kernel.pointer(given[0])} + {kernel.variable(given[1].offset)} + row * {length}"
    positions = f"{kernel.pointer(order.memory[0])} + row * {length}"
    each = block(
        f"for (; row < end; ++row) argsort<{flag(descending)}>({keys}, {positions}, {length});"
    )
    count = kernel.size(product(rows.shape[:-1]))
    g.call(kernel, f"run.parallel({count}, 50. * {length}, [=](i64 row, i64 end, i64) {each});")
    return move_back(order)
