"""Helpers for batches of real or complex matrices, which the linear algebra lowerings share."""

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane.ir.dtypes import DType
from corelane_torch.lowerings.common import by_parts
from corelane_torch.lowerings.complex_numbers import conjugate, real
from corelane_torch.lowerings.unary import absolute


def transposed(x: Tensor) -> Tensor:
    return b.swapaxes(x, -1, -2)


def adjoint(x: Tensor) -> Tensor:
    return conjugate(transposed(x))


def identity(rows: Size, columns: Size, dtype: DType) -> Tensor:
    return (b.arange(rows)[:, None] == b.arange(columns)).astype(dtype)


def identity_like(x: Tensor) -> Tensor:
    return identity(b.size(x, -1), b.size(x, -1), x.dtype)


def in_batch(x: Tensor, *others: Tensor) -> Tensor:
    """`x` with its batch axes broadcast against those of the other matrices."""
    batch = b.broadcast_sizes(*(b.sizes(y)[:-2] for y in (x, *others)))
    return b.broadcast_to(x, [*batch, *b.sizes(x)[-2:]])


def is_empty(x: Tensor) -> bool:
    return 0 in x.shape[-2:]


def diagonal(x: Tensor) -> Tensor:
    return b.sum(b.where(b.positions(x, -2) == b.positions(x, -1), x, 0), -2)


def real_dtype(x: Tensor) -> DType:
    return dtypes.float32 if x.dtype in dtypes.COMPLEX else x.dtype


def divided(x: Tensor, divisor: Tensor) -> Tensor:
    """`x` over a real `divisor`, or `x` itself where that is 0."""
    return by_parts(lambda part: part / b.where(divisor == 0, 1, divisor), x)


def squared_norms(x: Tensor) -> Tensor:
    """The squared length of each column, as a row."""
    return b.sum(real(x * conjugate(x)), -2, keepdims=True)


def largest_magnitude(x: Tensor) -> Tensor:
    """For each matrix. Dividing by it keeps squares from overflowing and underflowing."""
    return b.amax(absolute(x), (-2, -1), keepdims=True)


def columns_in_order(x: Tensor, order: Tensor) -> Tensor:
    return b.take_along_axis(x, b.broadcast_to(order[..., None, :], b.sizes(x)), -1)
