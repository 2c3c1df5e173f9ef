"""Singular values, and eigenvalues of Hermitian matrices, by Jacobi rotations.

Each round rotates disjoint pairs of columns at once: in round `r`, column `j` and column `r - j`.
"""

from collections.abc import Callable

import numpy as np

from corelane.ir import builder as b
from corelane.ir.builder import Tensor
from corelane_torch.lowerings.complex_numbers import conjugate, real
from corelane_torch.lowerings.logic import tril
from corelane_torch.lowerings.matrices import (
    adjoint,
    columns_in_order,
    diagonal,
    divided,
    identity,
    identity_like,
    in_batch,
    is_empty,
    largest_magnitude,
    real_dtype,
    squared_norms,
)
from corelane_torch.lowerings.qr import columns_of_q, geqrf
from corelane_torch.lowerings.registry import aten, lowers
from corelane_torch.lowerings.unary import absolute

_MAX_SWEEPS = 30
"""About ten are needed. The limit is for a unit whose rounding keeps it above the tolerance."""

_Rotate = Callable[[Tensor], Tensor]


def _rotation(
    own: Tensor, coupling: Tensor, partners: Tensor, *, floor: Callable[[Tensor], Tensor]
) -> tuple[_Rotate, Tensor]:
    """The rotation of columns that makes each pair's 2x2 matrix diagonal, and whether any needs it.

    `own` and `coupling` are rows, with each column's diagonal and off-diagonal element. A coupling
    is negligible below `floor` of the geometric mean of the pair's diagonal.
    """
    here, other = b.positions(partners, 0), b.take(own, partners, -1)
    # Both columns of a pair must see exactly the same numbers.
    coupling = (coupling + conjugate(b.take(coupling, partners, -1))) * 0.5
    size, gap = absolute(coupling), (other - own) * 0.5
    is_needed = (size > floor(b.sqrt(abs(own)) * b.sqrt(abs(other)))) & (here != partners)
    larger = b.maximum(abs(gap), size)
    tangent = 1 / (abs(gap) + larger * b.sqrt((gap / larger) ** 2 + (size / larger) ** 2))
    is_positive = (gap > 0) | ((gap == 0) & (here < partners))
    tangent = b.where(is_needed, b.where(is_positive, tangent, -tangent), 0)
    cosine = b.rsqrt(1 + (tangent * size) ** 2)
    sine = conjugate(coupling) * (cosine * tangent).astype(coupling.dtype)
    # 1 - cosine, without the rounding that would make every rotation lengthen the columns.
    shrink = ((tangent * size * cosine) ** 2 / (1 + cosine)).astype(coupling.dtype)
    return lambda x: x - (x * shrink + b.take(x, partners, -1) * sine), b.any(is_needed)


def _sweep(
    x: Tensor, one_round: Callable[[Tensor, Tensor], tuple[Tensor, _Rotate, Tensor]]
) -> tuple[Tensor, Tensor]:
    """Repeat rounds until one for every pair changes nothing. Also returns all the rotations."""
    count = b.size(x, -1)

    def step(x: Tensor, vectors: Tensor, done: Tensor, quiet: Tensor) -> list[Tensor]:
        x, rotate, has_rotated = one_round(x, (done - b.arange(count)) % count)
        return [x, rotate(vectors), done + 1, b.where(has_rotated, 0, quiet + 1)]

    def continues(x: Tensor, vectors: Tensor, done: Tensor, quiet: Tensor) -> Tensor:
        return (quiet < count) & (done < _MAX_SWEEPS * count)

    start = [x, in_batch(identity_like(x), x), b.as_index(0), b.as_index(0)]
    x, vectors, _, _ = b.while_loop(continues, step, start)
    return x, vectors


def _normalised(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = largest_magnitude(x)
    b.require(scale < np.inf, "the matrix contains inf or NaN")
    return divided(x, scale), scale[..., 0]


def _eps(x: Tensor) -> float:
    return float(np.finfo(x.dtype).eps)


def _svd_of_tall(x: Tensor, full_matrices: bool) -> list[Tensor]:
    """U, the singular values and V. Rotations make the columns orthogonal."""
    eps = _eps(x)

    def one_round(x: Tensor, partners: Tensor) -> tuple[Tensor, _Rotate, Tensor]:
        products = b.sum(conjugate(x) * b.take(x, partners, -1), -2, keepdims=True)
        rotate, has_rotated = _rotation(
            squared_norms(x), products, partners, floor=lambda mean: 4 * eps * mean + eps**4
        )
        return rotate(x), rotate, has_rotated

    x, scale = _normalised(x)
    x, v = _sweep(x, one_round)
    lengths = b.sqrt(squared_norms(x))[..., 0, :]
    order = b.argsort(lengths, -1, descending=True)
    # Unlike dividing by the lengths, QR also gives orthogonal vectors for singular values of 0.
    table, factors = geqrf(columns_in_order(x, order))
    u = columns_of_q(table, factors, b.size(x, -2 if full_matrices else -1))
    is_flipped = b.pad(real(diagonal(table)), [(0, b.size(u, -1) - b.size(x, -1))]) < 0
    u = b.where(is_flipped[..., None, :], -u, u)
    return [u, b.take_along_axis(lengths, order, -1) * scale, columns_in_order(v, order)]


def _svd(x: Tensor, full_matrices: bool) -> list[Tensor]:
    *batch, height, width = b.sizes(x)
    if is_empty(x):
        u, v = (identity(n, n if full_matrices else 0, x.dtype) for n in (height, width))
        return [in_batch(u, x), b.full([*batch, 0], 0, real_dtype(x)), in_batch(v, x)]

    def tall() -> list[Tensor]:
        return _svd_of_tall(x, full_matrices)

    def wide() -> list[Tensor]:
        return _svd_of_tall(adjoint(x), full_matrices)[::-1]

    if isinstance(is_wide := height < width, Tensor):
        return b.cond(is_wide, wide, tall)
    return wide() if is_wide else tall()


@lowers(aten._linalg_svd.default)
def svd(x: Tensor, full_matrices: bool, compute_uv: bool) -> list[Tensor]:
    u, values, v = _svd(x, full_matrices)
    nothing = b.full([0], 0, x.dtype)
    return [u, values, adjoint(v)] if compute_uv else [nothing, values, nothing]


@lowers(aten._linalg_eigh.default)
def eigh(x: Tensor, triangle: str = "L", compute_vectors: bool = True) -> list[Tensor]:
    nothing, eps = b.full([0], 0, x.dtype), _eps(x)
    if is_empty(x):
        return [b.full(b.sizes(x)[:-1], 0, real_dtype(x)), x if compute_vectors else nothing]

    def one_round(x: Tensor, partners: Tensor) -> tuple[Tensor, _Rotate, Tensor]:
        own = real(diagonal(x))[..., None, :]
        coupling = conjugate(diagonal(b.take(x, partners, -2)))[..., None, :]
        rotate, has_rotated = _rotation(
            own, coupling, partners, floor=lambda mean: eps * mean + eps**2
        )
        return rotate(adjoint(rotate(x))), rotate, has_rotated

    below = tril(x if triangle.upper() == "L" else adjoint(x), -1)
    on_diagonal = b.where(identity_like(x) == 1, real(x), 0).astype(x.dtype)
    x, scale = _normalised(below + adjoint(below) + on_diagonal)
    x, vectors = _sweep(x, one_round)
    values = real(diagonal(x))
    order = b.argsort(values, -1)
    vectors = columns_in_order(vectors, order) if compute_vectors else nothing
    return [b.take_along_axis(values, order, -1) * scale, vectors]


@lowers(aten.linalg_pinv.atol_rtol_tensor)
def pseudoinverse(
    x: Tensor, *, atol: Tensor | None, rtol: Tensor | None, hermitian: bool
) -> Tensor:
    if is_empty(x):
        return adjoint(x)
    if hermitian:
        values, u = eigh(x)
        v = u
    else:
        u, values, v = _svd(x, full_matrices=False)
    absolute_limit = b.asarray(0 if atol is None else atol, values.dtype)
    default = b.asarray(b.larger(*b.sizes(x)[-2:]), values.dtype) * _eps(x)
    relative = b.where(absolute_limit > 0, 0, default) if rtol is None else rtol
    limit = b.maximum(absolute_limit, relative.astype(values.dtype) * b.amax(abs(values), -1))
    inverses = b.where(abs(values) > limit[..., None], 1 / values, 0)
    return v * inverses[..., None, :].astype(x.dtype) @ adjoint(u)
