"""Results that need no kernel: those of constants, and arithmetic on sizes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.ir import SSAValue

from corelane.codegen.c_types import STORAGE_TYPES
from corelane.codegen.expressions import Tensor, apply
from corelane.codegen.program import Program
from corelane.codegen.sizes import Size, Sizes, from_polynomial, is_non_negative, to_polynomial
from corelane.codegen.storing import array_of, constant, read
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array, DType
from corelane.ir.types import spec_of
from corelane.passes.symbolic_sizes import fold_elements, holds_sizes
from corelane.reference.kernels import OP_FAILURES, evaluate

ROUNDED_TO_HALF = dtypes.float32, dtypes.bfloat16
"""The dtypes that the Neural Engine holds in fp16."""

_MAX_FOLDED_SIZE = 1 << 18


def evaluate_now(op: ops.Op, operands: Sequence[Tensor], *, to_half: bool) -> Array | None:
    """The op's result by its reference kernel, if all its operands are constants."""
    arrays = [array for x in operands if (array := array_of(x)) is not None]
    if len(arrays) < len(operands):
        return None
    values = evaluate(op, arrays)
    if to_half and values.dtype in ROUNDED_TO_HALF:
        with np.errstate(all="ignore"):
            return values.astype(dtypes.float16).astype(values.dtype)
    return values


def fold_constants(op: ops.Op, operands: Sequence[Tensor], *, to_half: bool) -> Tensor | None:
    """The result, if it is small and depends only on constants. A weight stays as it is stored."""
    size = spec_of(op.result).size
    if op.is_view or isinstance(op, ops.Cast | ops.GetShape | ops.Decompress) or size is None:
        return None
    if size > _MAX_FOLDED_SIZE or not all(x.memory and x.memory[0].constant for x in operands):
        return None
    try:
        values = evaluate_now(op, operands, to_half=to_half)
    except OP_FAILURES:
        return None  # It fails at run time, if it is reached.
    return None if values is None else with_elements(constant(values), op.result)


def with_elements(x: Tensor, value: SSAValue) -> Tensor:
    """The constant, with its `elements` if it may hold sizes."""
    array = array_of(x) if holds_sizes(value) else None
    return x if array is None else replace(x, elements=tuple(array.ravel().tolist()))


def fold_sizes(program: Program, op: ops.Op, operands: Sequence[Tensor]) -> Tensor | None:
    """Arithmetic on sizes stays in variables, where later ops can see which are equal."""
    if not (operands and all(map(holds_sizes, (op.result, *op.operands)))) or op.narrowed:
        return None
    if not isinstance(op, ops.Concat) and any(x.elements is None for x in operands):
        return None
    given = [tuple(map(to_polynomial, read(program, x))) for x in operands]
    if (found := fold_elements(op, given)) is None:
        return None
    shape, dtype = spec_of(op.result)
    elements = tuple(_wrapped(program, from_polynomial(element), dtype) for element in found)
    return vector_of(elements, tuple(size or 0 for size in shape), dtype)


def vector_of(elements: Sizes, shape: Sizes, dtype: DType) -> Tensor:
    """A scalar or a short vector, from variables of the program."""
    position = Tensor.counting(shape, 0, (1,) * len(shape))
    choices = "".join(f"{{0}} == {i} ? {{{i + 1}}} : " for i in range(len(elements)))
    picked = apply(f"{choices}0", dtype, position, *(Tensor.counting(shape, n) for n in elements))
    return replace(picked, elements=elements)


def _wrapped(program: Program, element: Size, dtype: DType) -> Size:
    """As 32-bit arithmetic leaves it. Sums and products of a few sizes are assumed to fit."""
    if isinstance(element, int):
        low = int(dtypes.lowest(dtype))
        return (element - low) % 2**32 + low
    terms = element.polynomial.terms
    is_of_sizes = all(abs(k) < 2**20 and all(s.is_size for s in symbols) for symbols, k in terms)
    fits = is_non_negative(element) or dtype == dtypes.int32
    if is_of_sizes and fits and element.polynomial.is_small:
        return element
    return program.define(f"{STORAGE_TYPES[dtype]}({element})", signed=dtype == dtypes.int32)
