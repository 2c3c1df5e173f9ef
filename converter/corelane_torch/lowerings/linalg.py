"""Linear algebra as loops of row operations, which suit small matrices."""

import math
from collections.abc import Sequence

from torch.fx import Node
from torch.utils._pytree import tree_leaves

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane_torch.fx_nodes import example_of
from corelane_torch.lowerings.matrices import adjoint, identity_like, transposed
from corelane_torch.lowerings.registry import aten, lowers
from corelane_torch.lowerings.unary import absolute, sign


def _eliminate(matrix: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan elimination. Returns `matrix^-1 @ right`, and the pivots, negated if swapped."""
    count = b.size(matrix, -1)
    batch = b.broadcast_sizes(b.sizes(matrix)[:-2], b.sizes(right)[:-2])
    sides = [b.broadcast_to(y, [*batch, *b.sizes(y)[-2:]]) for y in (matrix, right)]
    rows = b.arange(count)

    def step(table: Tensor, pivots: Tensor, k: Tensor) -> list[Tensor]:
        candidates = b.where(rows < k, -1, absolute(b.take(table, k, -1)))
        best = b.argmax(candidates, -1, keepdims=True)
        order = b.where(rows == k, best, b.where(rows == best, k, rows))
        table = b.take_along_axis(table, b.broadcast_to(order[..., None], b.sizes(table)), -2)
        row = b.take(table, k[None], -2)
        pivot = b.take(row, k, -1)
        row /= b.where(pivot == 0, 1, pivot)[..., None]
        table = b.where((rows == k)[:, None], row, table - b.take(table, k[None], -1) * row)
        return [table, b.where(rows == k, b.where(best == k, pivot, -pivot), pivots), k + 1]

    start = [b.concatenate(sides, -1), b.full([*batch, count], 1, matrix.dtype), b.as_index(0)]
    if matrix.shape[-1] == 0:
        return sides[1], start[1]
    table, pivots, _ = b.while_loop(lambda table, pivots, k: k < count, step, start)
    return table[..., count:], pivots


def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    solution, pivots = _eliminate(matrix, right)
    b.require(pivots != 0, "the matrix is singular")
    return solution


@lowers(aten.linalg_inv.default, aten.inverse.default)
def inverse(x: Tensor) -> Tensor:
    return _solve(x, identity_like(x))


@lowers(aten.linalg_tensorinv.default)
def tensor_inverse(x: Tensor, ind: int) -> Tensor:
    shape = b.sizes(x)
    count = b.product(shape[:ind])
    return b.reshape(inverse(b.reshape(x, [count, count])), [*shape[ind:], *shape[:ind]])


@lowers(aten.linalg_tensorsolve.default)
def tensor_solve(x: Tensor, right: Tensor, last: Sequence[int] | None) -> Tensor:
    last = [axis % x.ndim for axis in last or ()]
    x = b.transpose(x, [*(axis for axis in range(x.ndim) if axis not in last), *last])
    shape = b.sizes(x)[right.ndim :]
    count = b.product(shape)
    return b.reshape(_solve(b.reshape(x, [count, count]), b.reshape(right, [count, 1])), shape)


@lowers(aten.linalg_solve.default)
def solve(matrix: Tensor, right: Tensor, *, left: bool, node: Node) -> Tensor:
    if tree_leaves(example_of(node))[0].ndim == matrix.ndim - 1:
        return _solve(matrix, right[..., None])[..., 0]
    if left:
        return _solve(matrix, right)
    return transposed(_solve(transposed(matrix), transposed(right)))


@lowers(aten.linalg_solve_triangular.default)
def solve_triangular(
    matrix: Tensor, right: Tensor, *, upper: bool, left: bool, unitriangular: bool
) -> Tensor:
    """Forward or back substitution, one row in each iteration."""
    if not left:
        options = {"upper": not upper, "left": True, "unitriangular": unitriangular}
        return transposed(solve_triangular(transposed(matrix), transposed(right), **options))
    count = b.size(matrix, -1)
    batch = b.broadcast_sizes(b.sizes(matrix)[:-2], b.sizes(right)[:-2])
    rows = b.arange(count)[:, None]

    def step(solution: Tensor, done: Tensor) -> list[Tensor]:
        k = (count - 1 - done if upper else done)[None]
        column, row = b.take(matrix, k, -1), b.take(solution, k, -2)
        row = row if unitriangular else row / b.take(column, k, -2)
        rest = b.where(rows < k if upper else rows > k, solution - column * row, solution)
        return [b.where(rows == k, row, rest), done + 1]

    start = [b.broadcast_to(right, [*batch, *b.sizes(right)[-2:]]), b.as_index(0)]
    return b.while_loop(lambda _, done: done < count, step, start)[0]


@lowers(aten.linalg_det.default, aten.det.default)
def det(x: Tensor) -> Tensor:
    return b.prod(_eliminate(x, x[..., :0])[1], -1)


@lowers(aten.linalg_slogdet.default, aten.slogdet.default)
def slogdet(x: Tensor) -> tuple[Tensor, Tensor]:
    _, pivots = _eliminate(x, x[..., :0])
    return b.prod(sign(pivots), -1), b.sum(b.log(abs(pivots)), -1)


@lowers(aten.logdet.default)
def logdet(x: Tensor) -> Tensor:
    direction, size = slogdet(x)
    return b.where(direction < 0, float("nan"), size)


@lowers(aten.linalg_cholesky.default, "aten.cholesky.default")
def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    count = b.size(x, -1)
    rows = b.arange(count)

    def step(rest: Tensor, factor: Tensor, k: Tensor) -> list[Tensor]:
        column = b.take(rest, k[None], -1)
        pivot = b.take(column, k[None], -2)
        b.require(pivot > 0, "the matrix is not positive-definite")
        column = b.where(rows[:, None] < k, 0, column * b.rsqrt(pivot))
        return [rest - column * transposed(column), b.where(rows == k, column, factor), k + 1]

    start = [transposed(x) if upper else x, b.full_like(x, 0), b.as_index(0)]
    _, lower, _ = b.while_loop(lambda rest, factor, k: k < count, step, start)
    return transposed(lower) if upper else lower


@lowers(aten.cholesky_solve.default)
def cholesky_solve(right: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = adjoint(factor) if upper else factor
    halfway = solve_triangular(lower, right, upper=False, left=True, unitriangular=False)
    return solve_triangular(adjoint(lower), halfway, upper=True, left=True, unitriangular=False)


@lowers(aten.cholesky_inverse.default)
def cholesky_inverse(factor: Tensor, upper: bool) -> Tensor:
    return cholesky_solve(identity_like(factor), factor, upper)


@lowers(aten.triangular_solve.default)
def triangular_solve(
    right: Tensor, matrix: Tensor, upper: bool, transpose: bool, unitriangular: bool
) -> tuple[Tensor, Tensor]:
    options = {"upper": upper != transpose, "left": True, "unitriangular": unitriangular}
    solution = solve_triangular(transposed(matrix) if transpose else matrix, right, **options)
    return solution, b.broadcast_to(matrix, [*b.sizes(solution)[:-2], *b.sizes(matrix)[-2:]])


@lowers(aten.linalg_matrix_power.default, aten.matrix_power.default)
def matrix_power(x: Tensor, n: int) -> Tensor:
    if n < 0:
        return matrix_power(inverse(x), -n)
    if n < 2:
        return x if n else b.broadcast_to(identity_like(x), b.sizes(x))
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


@lowers(aten.linalg_matrix_exp.default, promote="x", widen=True)
def matrix_exp(x: Tensor) -> Tensor:
    """Scaling and squaring: halve the matrix, sum a Taylor series, and square the result."""
    norm = b.amax(b.sum(abs(x), -1, keepdims=True), -2, keepdims=True)
    halvings = b.where(norm > 1, b.ceil(b.log(norm) / math.log(2)), 0)
    halvings = b.where(b.isinf(halvings), 0, halvings)
    small, result = x * 0.5**halvings, identity_like(x)
    for term in range(18 if x.dtype == dtypes.float64 else 10, 0, -1):
        result = identity_like(x) + small @ result / term

    def square(power: Tensor, left: Tensor) -> list[Tensor]:
        return [b.where(left > 0, power @ power, power), left - 1]

    return b.while_loop(lambda _, left: b.any(left > 0), square, [result, halvings])[0]


def _with_zero_info(result: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The `_ex` ops return an error code. Here a failure raises instead, so the code is 0."""
    return result, b.full(b.sizes(matrix)[:-2], 0, dtypes.int32)


@lowers(aten.linalg_inv_ex.default)
def inverse_ex(x: Tensor, *, check_errors: bool) -> tuple[Tensor, Tensor]:
    return _with_zero_info(inverse(x), x)


@lowers(aten.linalg_solve_ex.default)
def solve_ex(
    matrix: Tensor, right: Tensor, *, left: bool, check_errors: bool, node: Node
) -> tuple[Tensor, Tensor]:
    return _with_zero_info(solve(matrix, right, left=left, node=node), matrix)


@lowers(aten.linalg_cholesky_ex.default)
def cholesky_ex(x: Tensor, *, upper: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    return _with_zero_info(cholesky(x, upper), x)
