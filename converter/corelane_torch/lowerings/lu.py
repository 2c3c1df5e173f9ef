"""The LU factorisation with partial pivoting, with LAPACK's storage and 1-based pivots."""

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane_torch.lowerings.linalg import solve_triangular
from corelane_torch.lowerings.logic import tril, triu
from corelane_torch.lowerings.matrices import (
    adjoint,
    columns_in_order,
    diagonal,
    identity,
    in_batch,
    is_empty,
    transposed,
)
from corelane_torch.lowerings.registry import aten, lowers


def _swap(count: Size, first: Tensor, second: Tensor) -> Tensor:
    """The permutation of `count` positions that exchanges two of them."""
    here = b.arange(count)
    return b.where(here == first, second, b.where(here == second, first, here))


def _rows_in_order(x: Tensor, order: Tensor) -> Tensor:
    return transposed(columns_in_order(transposed(x), order))


@lowers(aten.linalg_lu_factor_ex.default)
def lu_factor(x: Tensor, *, pivot: bool, check_errors: bool) -> tuple[Tensor, Tensor, Tensor]:
    """L below U, the row that each step swapped in, and the number of the first zero pivot."""
    b.require(pivot, "torch factorises without pivoting only on CUDA")
    *batch, height, width = b.sizes(x)
    if is_empty(x):
        return x, b.full([*batch, 0], 0, dtypes.int32), b.full(batch, 0, dtypes.int32)
    count = b.smaller(height, width)
    rows, columns = b.positions(x, -2), b.positions(x, -1)

    def step(k: Tensor, table: Tensor, pivots: Tensor) -> list[Tensor]:
        column = b.take(table, k, -1)
        parts = [b.real(column), b.imag(column)] if x.dtype in dtypes.COMPLEX else [column]
        sizes = sum(map(abs, parts[1:]), abs(parts[0]))
        best = b.argmax(b.where(b.arange(height) < k, -1, sizes), -1, keepdims=True)
        table = _rows_in_order(table, _swap(height, k, best))
        row = b.take(table, k[None], -2)
        head = b.take(row, k[None], -1)
        ratios = b.take(table, k[None], -1) / b.where(head == 0, 1, head)
        below = b.where(columns == k, ratios, table - ratios * row)
        pivots = b.where(b.arange(count) == k, best + 1, pivots)
        return [b.where((rows > k) & (columns >= k), below, table), pivots]

    table, pivots = b.for_each(count, step, [x, b.full([*batch, count], 0, dtypes.int32)])
    is_zero = diagonal(table)[..., :count] == 0
    info = b.where(b.any(is_zero, -1), b.argmax(is_zero, -1) + 1, 0)
    if check_errors:
        b.require(info == 0, "the matrix is singular")
    return table, pivots, info


@lowers(aten.linalg_lu_factor.default)
def checked_lu_factor(x: Tensor, *, pivot: bool) -> tuple[Tensor, Tensor]:
    return lu_factor(x, pivot=pivot, check_errors=True)[:2]


def _row_order(pivots: Tensor, height: Size) -> Tensor:
    """For each row of `L @ U`, the row of the original matrix."""

    def step(k: Tensor, order: Tensor) -> list[Tensor]:
        return [b.take_along_axis(order, _swap(height, k, b.take(pivots, k[None], -1) - 1), -1)]

    start = b.broadcast_to(b.arange(height), [*b.sizes(pivots)[:-1], height])
    return b.for_each(b.size(pivots, -1), step, [start])[0]


@lowers(aten.lu_unpack.default)
def lu_unpack(
    table: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> list[Tensor]:
    height, width = b.sizes(table)[-2:]
    count = 0 if is_empty(table) else b.smaller(height, width)
    nothing = b.full([0], 0, table.dtype)
    lower = tril(table[..., :count], -1) + identity(height, count, table.dtype)
    factors = [lower, triu(table[..., :count, :])] if unpack_data else [nothing, nothing]
    if not unpack_pivots:
        return [nothing, *factors]
    permutation = b.arange(height)[:, None] == _row_order(pivots, height)[..., None, :]
    return [permutation.astype(table.dtype), *factors]


@lowers(aten.linalg_lu.default)
def lu(x: Tensor, *, pivot: bool) -> list[Tensor]:
    return lu_unpack(*lu_factor(x, pivot=pivot, check_errors=False)[:2])


@lowers(aten.linalg_lu_solve.default)
def lu_solve(table: Tensor, pivots: Tensor, right: Tensor, *, left: bool, adjoint: bool) -> Tensor:
    if left:
        return _solve(table, pivots, right, adjoint)
    return _solve_from_right(table, pivots, right, adjoint)


def _solve_from_right(table: Tensor, pivots: Tensor, right: Tensor, is_adjoint: bool) -> Tensor:
    return adjoint(_solve(table, pivots, adjoint(right), not is_adjoint))


def _solve(table: Tensor, pivots: Tensor, right: Tensor, is_adjoint: bool) -> Tensor:
    x = in_batch(right, table)
    if is_empty(x):
        return x
    order = _row_order(pivots, b.size(table, -1))
    table, x = (adjoint(table), x) if is_adjoint else (table, _rows_in_order(x, order))
    for upper in (False, True):
        x = solve_triangular(table, x, upper=upper, left=True, unitriangular=upper == is_adjoint)
    return _rows_in_order(x, b.argsort(order, -1)) if is_adjoint else x
