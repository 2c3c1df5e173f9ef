"""The distinct elements of a tensor, or its distinct slices along an axis."""

from torch.fx import Node

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane_torch.fx_nodes import example_of
from corelane_torch.lowerings.registry import aten, lowers


def _runs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For runs of equal rows: their values, each row's run number, and their lengths."""
    here = b.arange(b.size(rows, 0))
    differs = rows != b.take(rows, b.maximum(here - 1, 0), 0)
    is_first = (here == 0) | b.any(differs, range(1, rows.ndim))
    starts = b.argwhere(is_first)[:, 0]
    ends = b.pad(starts, [(0, 1)], value=b.size(rows, 0))[1:]
    run = b.accumulate(is_first.astype(dtypes.int32), 0, "sum") - 1
    return b.take(rows, starts, 0), run, ends - starts


def _lexicographic_order(rows: Tensor) -> Tensor:
    """A stable sort by each column in turn, from the last to the first."""
    if rows.ndim == 1:
        return b.argsort(rows, 0)
    table = b.flatten(rows, 1)

    def sort_by(done: Tensor, order: Tensor) -> list[Tensor]:
        keys = b.take(b.take(table, -1 - done, 1), order, 0)
        return [b.take(order, b.argsort(keys, 0), 0)]

    return b.for_each(b.size(table, 1), sort_by, [b.arange(b.size(table, 0))])[0]


def _distinct(
    x: Tensor, dim: int | None, return_inverse: bool, return_counts: bool, *, sorts: bool
) -> tuple[Tensor | None, ...]:
    rows = b.flatten(x) if dim is None else b.moveaxis(x, dim, 0)
    if sorts and rows.spec.size != 0:
        order = _lexicographic_order(rows)
        values, run, counts = _runs(b.take(rows, order, 0))
        inverse = b.put_along_axis(run, order, run, 0)
    else:
        values, inverse, counts = _runs(rows)
    if dim is None:
        inverse = b.reshape(inverse, b.sizes(x))
    else:
        values = b.moveaxis(values, 0, dim)
    return values, inverse if return_inverse else None, counts if return_counts else None


@lowers(aten._unique2.default)
def unique(
    x: Tensor, sorted: bool, return_inverse: bool, return_counts: bool
) -> tuple[Tensor | None, ...]:
    return _distinct(x, None, return_inverse, return_counts, sorts=True)


@lowers(aten.unique_dim.default)
def unique_dim(
    x: Tensor, dim: int, sorted: bool, return_inverse: bool, return_counts: bool
) -> tuple[Tensor | None, ...]:
    return _distinct(x, dim, return_inverse, return_counts, sorts=True)


@lowers(aten.unique_consecutive.default)
def unique_consecutive(
    x: Tensor, return_inverse: bool, return_counts: bool, dim: int | None, *, node: Node
) -> tuple[Tensor | None, ...]:
    if dim is not None and example_of(node)[0].ndim != x.ndim:
        raise ConversionError(f"export records a wrong shape for dim={dim}: use dim={dim % x.ndim}")
    return _distinct(x, dim, return_inverse, return_counts, sorts=False)
