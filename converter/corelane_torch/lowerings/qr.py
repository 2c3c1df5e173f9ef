"""The QR factorisation by Householder reflections, with LAPACK's storage and signs."""

from corelane.ir import builder as b
from corelane.ir.builder import Size, Tensor
from corelane_torch.lowerings.complex_numbers import conjugate, real
from corelane_torch.lowerings.logic import triu
from corelane_torch.lowerings.matrices import (
    adjoint,
    divided,
    identity,
    in_batch,
    is_empty,
    largest_magnitude,
    squared_norms,
)
from corelane_torch.lowerings.registry import aten, lowers


def _reflected(x: Tensor, vector: Tensor, factor: Tensor) -> Tensor:
    return x - factor * vector * (adjoint(vector) @ x)


def _with_unit_head(column: Tensor, k: Tensor) -> Tensor:
    """The vector of reflection `k`. Only its elements below the diagonal are stored."""
    rows = b.positions(column, -2)
    return b.where(rows > k, column, (rows == k).astype(column.dtype))


@lowers(aten.geqrf.default)
def geqrf(x: Tensor) -> list[Tensor]:
    """R above the reflections' vectors, and the reflections' factors."""
    *batch, height, width = b.sizes(x)
    count = b.smaller(height, width)
    rows, columns = b.positions(x, -2), b.positions(x, -1)

    def step(k: Tensor, table: Tensor, factors: Tensor) -> list[Tensor]:
        column = b.take(table, k[None], -1)
        lower = b.where(rows < k, 0, column)
        scale = largest_magnitude(lower)
        lower = divided(lower, scale)
        head, length = b.take(lower, k[None], -2), b.sqrt(squared_norms(lower))
        is_done = b.all((rows == k) | (lower == 0), -2, keepdims=True)
        is_done &= head == conjugate(head)
        image = b.where(b.signbit(real(head)), length, -length).astype(x.dtype)
        image = b.where(is_done, head, image)
        factor = b.where(is_done, 0, (image - head) / image)
        vector = _with_unit_head(lower / b.where(is_done, 1, head - image), k)
        stored = b.where(rows < k, column, b.where(rows > k, vector, image * scale.astype(x.dtype)))
        rest = b.where(columns > k, _reflected(table, vector, conjugate(factor)), table)
        factors = b.where(b.arange(count) == k, factor[..., 0], factors)
        return [b.where(columns == k, stored, rest), factors]

    if is_empty(x):
        return [x, b.full([*batch, 0], 0, x.dtype)]
    return b.for_each(count, step, [x, b.full([*batch, count], 0, x.dtype)])


@lowers(aten.ormqr.default)
def multiply_by_q(
    vectors: Tensor, factors: Tensor, x: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    if not left:
        return adjoint(multiply_by_q(vectors, factors, adjoint(x), True, not transpose))
    count = b.size(factors, -1)

    def step(done: Tensor, x: Tensor) -> list[Tensor]:
        k = done if transpose else count - 1 - done
        vector = _with_unit_head(b.take(vectors, k[None], -1), k)
        factor = b.take(factors, k, -1)[..., None, None]
        return [_reflected(x, vector, conjugate(factor) if transpose else factor)]

    x = in_batch(x, vectors)
    return x if is_empty(x) or is_empty(vectors) else b.for_each(count, step, [x])[0]


def columns_of_q(vectors: Tensor, factors: Tensor, count: Size) -> Tensor:
    return multiply_by_q(vectors, factors, identity(b.size(vectors, -2), count, vectors.dtype))


@lowers(aten.linalg_householder_product.default)
def householder_product(vectors: Tensor, factors: Tensor) -> Tensor:
    return columns_of_q(vectors, factors, b.size(vectors, -1))


@lowers(aten.linalg_qr.default)
def qr(x: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    table, factors = geqrf(x)
    count = b.size(x, -2) if mode == "complete" else b.size(factors, -1)
    q = b.full([0], 0, x.dtype) if mode == "r" else columns_of_q(table, factors, count)
    return q, triu(table[..., :count, :])
