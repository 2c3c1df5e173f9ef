"""Convolutions, as products over a view of all the windows, and pools."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from corelane.codegen import views
from corelane.codegen.compressed import expanded
from corelane.codegen.expressions import Index, Tensor
from corelane.codegen.rules.products import matmul
from corelane.codegen.rules.reductions import reduce, row_extremes, row_sums
from corelane.codegen.rules.table import RULES, Context
from corelane.codegen.sizes import Size, estimate, product
from corelane.codegen.storing import stored, with_contiguous_rows
from corelane.ir import ops

_MIN_CHANNELS = 8
"""With this many, a window is copied channel by channel, in runs that are worth a vector."""


def _windows(
    g: Context, x: Tensor, window: Sequence[Size], stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """From (batch, channels, *space) to (batch, channels, *windows, *positions in a window)."""
    counts: list[Size] = []
    for size, length, step, gap in zip(x.shape[2:], window, stride, dilation, strict=True):
        slack = size - gap * (length - 1) - 1
        if isinstance(slack, int) and slack >= 0:
            counts.append(slack // step + 1)
        else:
            g.require(f"{slack} >= 0", "the window ", length, " is larger than the input ", size)
            counts.append(size if (length, step) == (1, 1) else g.define(f"{slack} / {step} + 1"))

    def change(index: Index) -> Index:
        steps = [
            n * k
            for factors in (stride, dilation)
            for n, k in zip(index.strides[2:], factors, strict=True)
        ]
        return Index(index.offset, (*index.strides[:2], *steps))

    is_read_once = product(window) == 1
    return views.restride(
        g, x if is_read_once else stored(g, x), [*x.shape[:2], *counts, *window], change
    )


def conv(
    g: Context,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    (filters, depth, *window), rank = weight.shape, x.rank - 2
    g.require_equal(x.shape[1], depth * groups)
    places, taps = list(range(2, 2 + rank)), list(range(2 + rank, 2 + 2 * rank))
    within = [1, *taps]
    if product(window) != 1 and estimate(depth) >= _MIN_CHANNELS and groups == 1:
        last = with_contiguous_rows(g, views.select_axes(g, x, [0, *places, 1]), x.dtype)
        x, within = views.select_axes(g, last, [0, rank + 1, *range(1, rank + 1)]), [*taps, 1]
        weight = views.select_axes(g, expanded(weight), [0, *places, 1])
    patches = views.select_axes(g, _windows(g, x, window, stride, dilation), [0, *places, *within])
    outer, length = patches.shape[: rank + 1], depth * product(window)
    each = filters // groups if isinstance(filters, int) else g.define(f"{filters} / {groups}")
    g.require_equal(each * groups, filters)
    rows = views.select_axes(
        g, views.reshape(g, patches, [product(outer), groups, length]), [1, 0, 2]
    )
    sums = matmul(
        g, rows, views.swap_last_axes(g, views.reshape(g, weight, [groups, each, length]))
    )
    result = views.reshape(g, views.select_axes(g, sums, [1, 0, 2]), [*outer, filters])
    return views.select_axes(g, result, [0, rank + 1, *range(1, rank + 1)])


def _pool(of_rows: Any, g: Context, x: Tensor, window: Sequence[int], *steps: Any) -> Tensor:
    pooled = reduce(of_rows, g, _windows(g, x, window, *steps[:2]), range(x.rank, 2 * x.rank - 2))
    return views.select_axes(g, pooled, range(x.rank))


RULES.update(dict.fromkeys((ops.Conv2d, ops.Conv3d), conv))
RULES.update(dict.fromkeys((ops.SumPool2d, ops.SumPool3d), partial(_pool, row_sums)))
RULES.update(
    dict.fromkeys((ops.MaxPool2d, ops.MaxPool3d), partial(_pool, partial(row_extremes, sign=1)))
)
