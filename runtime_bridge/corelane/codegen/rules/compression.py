"""The ops that compress and expand tensors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from corelane.codegen import views
from corelane.codegen.c_types import literal
from corelane.codegen.compressed import Compressed
from corelane.codegen.expressions import Buffer, Tensor, apply, cast
from corelane.codegen.folding import evaluate_now
from corelane.codegen.rules.table import Context, rule
from corelane.codegen.sizes import static
from corelane.codegen.storing import array_of, constant, copy, is_dense
from corelane.compiler.partition import NoKernelError
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.ir.packing import unpack
from corelane.ir.types import normalize_axis, spec_of
from corelane.reference.compression import blockwise_shift_scale, code_range


def _buffer(g: Context, x: Tensor) -> Buffer:
    """Memory that starts with the tensor's elements, in row-major order."""
    if not (x.memory and x.memory[1].offset == 0 and is_dense(x.shape, x.memory[1])):
        x = copy(g, x) if (array := array_of(x)) is None else constant(array)
    assert x.memory
    return x.memory[0]


def _unless_zero(g: Context, x: Tensor) -> Buffer | None:
    buffer = _buffer(g, x)
    return None if buffer.constant and not buffer.constant.data.any() else buffer


def _compressed(
    g: Context,
    codes: Tensor,
    counts: Sequence[int] | None,
    scale: Buffer | None = None,
    zero: Buffer | None = None,
    bias: Buffer | None = None,
    table: Buffer | None = None,
) -> Tensor:
    op, dtype = g.current, spec_of(g.current.result).dtype
    if counts is None:
        raise NoKernelError("the native engine needs a static number of blocks")
    # A vector of parameters gives the size of its axis.
    sizes = [
        None if isinstance(n, int) or count == 1 else count
        for n, count in zip(codes.shape, counts, strict=True)
    ]
    codes = views.with_shape(g, codes, sizes)
    if g.rounds_to_half and dtype == dtypes.bfloat16:
        raise NoKernelError("the native engine cannot round a weight to bfloat16 and then to fp16")
    evaluate = partial(evaluate_now, op, g.operands, to_half=g.rounds_to_half)
    parts = _buffer(g, codes), scale, zero, bias, table
    return Tensor.of(
        Compressed(dtype, codes.shape, tuple(counts), *parts, g.rounds_to_half, evaluate),
        codes.shape,
    )


@rule(ops.BlockwiseShiftScale)
def shift_scale(g: Context, codes: Tensor, scale: Tensor, zero: Tensor, bias: Tensor) -> Tensor:
    if scaled := _scaled_palette(g, codes, scale, zero, bias):
        return scaled
    parameters = _buffer(g, scale), _unless_zero(g, zero), _unless_zero(g, bias)
    return _compressed(g, codes, static(scale.shape), *parameters)


def _scaled_palette(g: Context, levels: Tensor, *parameters: Tensor) -> Tensor | None:
    """A constant palette with scales, as a palette that has a table for each of their blocks."""
    op, source = g.current, g.current.operands[0].owner
    palette = levels.view and levels.view[0]
    is_chain = isinstance(op, ops.BlockwiseShiftScale) and isinstance(source, ops.LutToDense)
    if not (is_chain and isinstance(palette, Compressed)):
        return None
    arrays = [array for x in parameters if (array := array_of(x)) is not None]
    if len(arrays) < len(parameters) or not (palette.table and palette.table.constant):
        return None
    dtype = spec_of(op.result).dtype

    def scaled(values: Array, *each: Array) -> Array:
        result = blockwise_shift_scale(values, *each).astype(dtype)
        return result.astype(dtypes.float16).astype(dtype) if is_rounded else result

    def evaluate() -> Array:
        return scaled(np.asarray(palette.evaluate()), *arrays)

    tables, is_rounded = unpack(*palette.table.constant)[..., 0], g.rounds_to_half
    counts = tuple(np.lcm(palette.counts, arrays[0].shape).tolist())
    if math.prod(counts) * tables.shape[-1] > math.prod(static(levels.shape) or ()):
        return constant(evaluate())
    for axis, count in enumerate(counts):
        tables = tables.repeat(count // tables.shape[axis], axis)
    table = _buffer(g, constant(scaled(tables, *(array[..., None] for array in arrays))))
    merged = replace(palette, dtype=dtype, counts=counts, table=table, evaluate=evaluate)
    return Tensor.of(merged, levels.shape)


def _along(g: Context, parameter: Tensor, axis: int | list[int], rank: int) -> Tensor:
    """A scalar, or a vector along the axis, with the given rank."""
    chosen = normalize_axis(axis, rank) if parameter.rank and isinstance(axis, int) else None
    return views.select_axes(
        g, parameter, [0 if other == chosen else None for other in range(rank)]
    )


@rule(ops.Dequantize)
def dequantize(
    g: Context, codes: Tensor, scale: Tensor, zero: Tensor, bias: Tensor, axis: int | list[int]
) -> Tensor:
    return shift_scale(g, codes, *(_along(g, x, axis, codes.rank) for x in (scale, zero, bias)))


@rule(ops.LutToDense)
def look_up(g: Context, codes: Tensor, table: Tensor, axis: int) -> Tensor:
    if table.shape[-1] == 1 and table.dtype in dtypes.HALF | {dtypes.float32}:
        return _compressed(g, codes, static(table.shape[:-2]), table=_buffer(g, table))
    if (values := evaluate_now(g.current, g.operands, to_half=g.rounds_to_half)) is None:
        raise NoKernelError("the native engine needs a constant table for this palette")
    return constant(values)


def integer_weight(g: Context, codes: Tensor) -> Tensor:
    """A cast of 8-bit integers to floats, which a product need not make."""
    return _compressed(g, codes, [1] * codes.rank)


@rule(ops.Quantize)
def quantize(
    g: Context, x: Tensor, scale: Tensor, zero: Tensor, bias: Tensor, axis: int | list[int]
) -> Tensor:
    given = (x, *(_along(g, parameter, axis, x.rank) for parameter in (scale, zero, bias)))
    low, high = (literal(bound, dtypes.float32) for bound in code_range(zero.dtype))
    x, scale, shift, bias = (cast(one, dtypes.float32) for one in views.broadcast_all(g, *given))
    steps = apply(
        "__builtin_elementwise_roundeven(({0} - {1}) / {2})", x.dtype, x, bias, scale, cost=6
    )
    return apply(
        f"min(max(({{0}} == {{0}} ? {{0}} : 0) + {{1}}, {low}), {high})", x.dtype, steps, shift
    )
