"""Arithmetic and selection."""

import math
from typing import Any

import numpy as np
from onnx_ir import Value

from corelane.compiler.partition import NoKernelError
from corelane.ir import dtypes, ops
from corelane.ir.types import spec_of
from corelane.passes.rewrite import setting
from corelane.units.cpu.onnx.graph import dtype_of
from corelane.units.cpu.onnx.rules.table import is_float, rule
from corelane.units.cpu.onnx.subgraph import Subgraph

_LOG_2_HIGH, _LOG_2_LOW = 0.693359375, -2.1219444005469057e-4
"""Their sum is log(2), and the first is short enough for its multiples to be exact."""


@rule(ops.Maximum, ops.Minimum)
def extremum(g: Subgraph, x: Value, y: Value) -> Any:
    return g("Max" if isinstance(g.op, ops.Maximum) else "Min", x, y)


@rule(ops.Log)
def log(g: Subgraph, x: Value) -> Any:
    """The kernel is an ulp off at 2 ** 13 and 1e5, which `floor(log(x) / log(2))` would show.

    Taking out the nearest power of two leaves a small logarithm, whose error hardly counts.
    That is several times slower, so it is only for a change of base. Doubles would be simpler,
    but this graph also runs on WebGPU.
    """
    if not any(isinstance(use.operation, ops.Divide) for use in g.op.result.uses):
        return g("Log", x)
    info = np.finfo(dtype_of(x))
    nearest = g("Round", g("Div", g("Log", x), math.log(2)))
    exponent = g("Clip", nearest, info.minexp, info.maxexp - 1)
    rest = g("Log", g("Div", x, g("Pow", 2, exponent)))
    return g("Add", g("Mul", exponent, _LOG_2_HIGH), g("Add", g("Mul", exponent, _LOG_2_LOW), rest))


@rule(ops.Where)
def where(g: Subgraph, condition: Value, x: Value, y: Value) -> Any:
    """The kernel turns a -0.0 from its first choice into 0.0."""

    def may_be_negative_zero(choice: Value) -> bool:
        known = g.known(choice)
        return is_float(choice) and (known is None or np.signbit(known[known == 0]).any())

    if not may_be_negative_zero(x):
        return g("Where", condition, x, y)
    otherwise = g("Not", condition)
    if not may_be_negative_zero(y):
        return g("Where", otherwise, y, x)
    return g("Mul", g("Where", otherwise, 1, x), g("Where", condition, 1, y))


def _safe_divisor(g: Subgraph, x: Value, y: Value) -> Any:
    """A divisor that cannot crash the process, as 0 or the lowest integer over -1 would."""
    known = g.known(y)
    if known is not None and (known > 0).all():
        return y
    wrong = g.test("Equal", y, 0)
    g.fail_if(wrong, "integer division by zero")
    dtype = spec_of(g.op.result).dtype
    if dtype in dtypes.SIGNED:
        overflow = g("And", g.test("Equal", x, dtypes.lowest(dtype)), g.test("Equal", y, -1))
        if not isinstance(g.op, ops.Modulo):
            g.fail_if(overflow, "integer division overflows")
        wrong = g("Or", wrong, overflow)
    return g("Where", wrong, 1, y)


@rule(ops.Divide)
def divide(g: Subgraph, x: Value, y: Value) -> Any:
    return g("Div", x, y if is_float(x) else _safe_divisor(g, x, y))


@rule(ops.FloorDivide)
def floor_divide(g: Subgraph, x: Value, y: Value) -> Any:
    if is_float(x):
        return g("Floor", g("Div", x, y))
    y = _safe_divisor(g, x, y)
    quotient = g("Div", x, y)
    is_inexact = g("Not", g.test("Equal", g("Mul", quotient, y), x))
    signs_differ = g("Xor", g.test("Less", x, 0), g.test("Less", y, 0))
    return g("Sub", quotient, g.cast(g("And", is_inexact, signs_differ), dtype_of(x)))


@rule(ops.Modulo)
def modulo(g: Subgraph, x: Value, y: Value) -> Any:
    if is_float(x):
        return g("Mod", x, y, fmod=1)
    # Mod would go through doubles, and lose the low bits of large integers.
    y = _safe_divisor(g, x, y)
    return g("Sub", x, g("Mul", g("Div", x, y), y))


@rule(ops.Pow)
def power(g: Subgraph, x: Value, y: Value) -> Any:
    if not is_float(x):
        raise NoKernelError("ONNX Runtime raises integers to a power in floating point")
    return g("Pow", x, y)


@rule(ops.Matmul)
def matmul(g: Subgraph, x: Value, y: Value) -> Any:
    transpose, (*batch, rows, columns) = g.fusable(1, ops.Transpose), range(len(g.shape(1)))
    is_swap = transpose and setting(transpose, "permutation") == [*batch, columns, rows]
    if transpose and is_swap and dtype_of(x) == dtypes.float32:
        # Left to itself, ONNX Runtime would make a transposed copy of a weight or a cache.
        source = g.cast(g.value(transpose.operands[0]), dtype_of(x))
        return g("FusedMatMul", x, source, transB=1, domain="com.microsoft")
    return g("MatMul", x, y)
