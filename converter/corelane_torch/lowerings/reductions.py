"""Reductions and scans."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane.ir.dtypes import DType
from corelane_torch.lowerings.common import as_vector, axes_of, by_parts, like
from corelane_torch.lowerings.registry import aten, lowers, prims
from corelane_torch.lowerings.unary import absolute

Dims: TypeAlias = int | Sequence[int] | None


@lowers(aten.sum.default, aten.sum.dim_IntList, promote="x")
def sum_(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return b.sum(x, axes_of(x, dim), keepdims=keepdim)


@lowers(aten.mean.default, aten.mean.dim, promote="x")
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return b.mean(x, axes_of(x, dim), keepdims=keepdim)


@lowers(aten.nanmean.default, promote="x", widen=True)
def nanmean(x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    """torch's decomposition rounds the count to the dtype, where half precision overflows."""
    is_number = x == x
    count = sum_(is_number.astype(dtypes.int32), dim, keepdim).astype(x.dtype)
    return sum_(b.where(is_number, x, 0), dim, keepdim) / count


@lowers(aten.prod.default, aten.prod.dim_int, promote="x")
def prod(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return b.prod(x, axes_of(x, dim), keepdims=keepdim)


@lowers(aten.amax.default, aten.max.default)
def amax(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return b.amax(x, axes_of(x, dim), keepdims=keepdim)


@lowers(aten.amin.default, aten.min.default)
def amin(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return b.amin(x, axes_of(x, dim), keepdims=keepdim)


def _over_listed_dims(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For these ops an empty list of dims means none, not all."""

    def lowering(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType) -> Tensor:
        axes = [] if dim in ([], ()) else axes_of(x, dim)
        operand = x.astype(bool if function in (b.all, b.any) else dtype)
        return function(operand, axes, keepdims=keepdim).astype(dtype)

    return lowering


lowers(aten.any.default, aten.any.dim, aten.any.dims)(_over_listed_dims(b.any))
lowers(aten.all.default, aten.all.dim, aten.all.dims)(_over_listed_dims(b.all))
for _name in ("sum", "prod", "amax", "amin"):
    lowers(getattr(prims, _name).default)(_over_listed_dims(getattr(b, _name)))


def _position_of(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        if dim is None or not x.ndim:
            return b.with_rank(find(b.flatten(x), 0), x.ndim if keepdim else 0)
        return find(x, dim, keepdims=keepdim)

    return lowering


argmax = lowers(aten.argmax.default)(_position_of(b.argmax))
argmin = lowers(aten.argmin.default)(_position_of(b.argmin))


@lowers(aten.max.dim)
def max_with_index(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return amax(x, dim, keepdim), argmax(x, dim, keepdim)


@lowers(aten.min.dim)
def min_with_index(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return amin(x, dim, keepdim), argmin(x, dim, keepdim)


@lowers(aten.var.correction)
def var(x: Tensor, dim: Dims, *, correction: float | None, keepdim: bool, dtype: DType) -> Tensor:
    return _variance(x, dim, correction, keepdim).astype(dtype)


@lowers(aten.std.correction)
def std(x: Tensor, dim: Dims, *, correction: float | None, keepdim: bool, dtype: DType) -> Tensor:
    return b.sqrt(_variance(x, dim, correction, keepdim)).astype(dtype)


@lowers(prims.var.default)
def prims_var(x: Tensor, dim: Dims, correction: float | None, *, dtype: DType) -> Tensor:
    return _variance(x, dim, correction, False).astype(dtype)


def _variance(x: Tensor, dim: Dims, correction: float | None, keepdim: bool) -> Tensor:
    x = b.widen(x)
    distance = x - mean(x, dim, True)
    distance = absolute(distance) if x.dtype in dtypes.COMPLEX else distance
    count = b.asarray(b.product(b.size(x, axis) for axis in axes_of(x, dim)), distance.dtype)
    degrees_of_freedom = b.maximum(count - (1 if correction is None else correction), 0)
    return sum_(distance * distance, dim, keepdim) / degrees_of_freedom


@lowers(aten.logsumexp.default, promote="x", widen=True)
def logsumexp(x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    largest = amax(x, dim, True)
    shift = b.where(b.isinf(largest), 0, largest)
    result = b.log(sum_(b.exp(x - shift), dim, True)) + shift
    return result if keepdim else b.squeeze(result, axes_of(x, dim))


@lowers(aten.linalg_vector_norm.default)
def vector_norm(x: Tensor, ord: float, dim: Dims, keepdim: bool, *, dtype: DType) -> Tensor:
    size = absolute(x).astype(dtypes.accumulator(dtype))
    if math.isinf(ord):
        norm = (amax if ord > 0 else amin)(size, dim, keepdim)
    elif ord in (0, 1):
        norm = sum_(size if ord else (size != 0).astype(size.dtype), dim, keepdim)
    elif ord == 2:
        norm = b.sqrt(sum_(size * size, dim, keepdim))
    else:
        norm = sum_(size**ord, dim, keepdim) ** (1 / ord)
    return norm.astype(dtype)


@lowers(aten.cumsum.default, promote="x")
def cumsum(x: Tensor, dim: int) -> Tensor:
    return like(by_parts(lambda part: b.accumulate(part, dim, "sum"), as_vector(x)), x)


@lowers(aten.cumprod.default, promote="x")
def cumprod(x: Tensor, dim: int) -> Tensor:
    return like(b.accumulate(as_vector(x), dim, "product"), x)


def _running_extremum(which: str) -> Callable[[Tensor, int], tuple[Tensor, Tensor]]:
    def lowering(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        line = as_vector(x)
        values = b.accumulate(line, dim, which)
        records = b.where((line == values) | b.isnan(line), b.positions(line, dim), 0)
        return like(values, x), like(b.accumulate(records, dim, "max"), x)

    return lowering


lowers(aten.cummax.default)(_running_extremum("max"))
lowers(aten.cummin.default)(_running_extremum("min"))


def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    gap = b.where(x == y, 0, abs(x - y))
    return b.maximum(x, y) + b.log1p(b.exp(-gap))


@lowers(aten.logcumsumexp.default, promote="x", widen=True)
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """A scan that doubles its span each iteration. Subtracting one maximum would underflow."""
    line = b.moveaxis(as_vector(x), dim, -1)

    def double(total: Tensor, span: Tensor) -> list[Tensor]:
        source = b.arange(b.size(line, -1)) - span
        earlier = b.where(source < 0, -np.inf, b.take(total, b.maximum(source, 0), -1))
        return [logaddexp(total, earlier), span * 2]

    total, _ = b.while_loop(lambda _, span: span < b.size(line, -1), double, [line, b.as_index(1)])
    return like(b.moveaxis(total, -1, dim), x)
