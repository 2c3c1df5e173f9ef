"""Sums and products of many terms, whose order and precision a unit may choose."""

import math
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from corelane.compiler.plan import Step
from corelane.compiler.reference_steps import kernel_step
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.reference.kernels import KERNELS, bind, evaluate
from corelane_testing.compare.comparison import is_inexact

_SUMS = ops.Matmul, ops.Conv, ops.ConvTranspose, ops.ReduceSum, ops.ReduceMean, ops.SumPool


def kind_of(op: ops.Op) -> str | None:
    """Whether the op takes a "sum" or a "product" of many terms."""
    if isinstance(op, ops.Scan):
        return op.mode if op.mode in ("sum", "product") else None
    if isinstance(op, ops.ReduceProduct):
        return "product"
    return "sum" if isinstance(op, _SUMS) else None


def count_terms(op: ops.Op, operands: Sequence[Array], result: Array) -> int:
    """About how many terms there are in each element of the result."""
    x, *others = operands
    if isinstance(op, ops.Matmul):
        return int(x.shape[-1])
    if isinstance(op, ops.Scan):
        return int(x.shape[others[0].item()])
    if isinstance(op, ops.Conv | ops.ConvTranspose):
        return math.prod(others[0].shape[1:])
    return x.size // max(result.size, 1)


def in_float64(op: ops.Op) -> Step | None:
    """A step that accumulates floats in float64 and rounds once, or `None` for any other op."""

    def widen(x: object) -> object:
        return x.astype(np.float64) if isinstance(x, np.ndarray) and x.dtype in dtypes.FLOAT else x

    def kernel(*operands: object, **options: object) -> object:
        return KERNELS[type(op)](*map(widen, operands), **options)

    return kernel_step(op, bind(op, kernel)) if kind_of(op) else None


def may_leave_the_range(op: ops.Op, operands: Sequence[Array]) -> Array:
    """Where a partial result overflows in some order of the terms, or a product's underflows."""

    def on(bound: Callable[[Array], Array]) -> Array:
        def bounded(x: Array) -> Array:
            return bound(np.where(np.isfinite(x), x, np.zeros_like(x))).astype(x.dtype)

        return evaluate(op, [bounded(x) if is_inexact(x) else x for x in operands])

    if kind_of(op) == "sum":
        return ~np.isfinite(on(np.abs))
    largest = on(lambda x: np.maximum(np.abs(x), 1))
    smallest = on(lambda x: np.where(x == 0, 1, np.minimum(np.abs(x), 1)))
    is_tiny = np.abs(smallest) < ml_dtypes.finfo(smallest.dtype).smallest_normal
    return np.asarray(~np.isfinite(largest) | is_tiny)
