"""Rewrite ops that Apple's interpreter gets wrong into equivalent forms that it gets right.

Every save in Apple's format runs this pass on a copy. A replacement that still contains the faulty
op goes into a wrapper composite, so a second run changes nothing and the reader can restore the op.
tests/apple/test_workarounds.py has a minimal program for each fault.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block, SSAValue

from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import current, emit, rewriting
from corelane.ir.module import Module, ops_of
from corelane.ir.types import spec_of
from corelane.passes.dead_code import eliminate_dead_code
from corelane.passes.patterns import both_orders, number, operands, plus_number
from corelane.passes.registry import register_pass
from corelane.passes.rewrite import behind_views, producer, replace, rewrite, setting
from corelane.passes.wrappers import is_in_wrapper, wrapped
from corelane.reference.kernels import evaluate

_COUNTER_MARK = -1_234_567
"""Any negative number would work. This one identifies a loop that already has its counter."""


@register_pass("apple-workarounds")
def add_apple_workarounds(module: Module) -> None:
    def outside_wrappers(kinds: Any, rule: Callable[[ops.Op], Tensor | None]) -> None:
        rewrite(module, kinds, lambda op: None if is_in_wrapper(op) else rule(op))

    for op in module.walk():
        if isinstance(op, ops.While) and len(op.operands) > 1 and not _has_counter(op):
            _add_loop_counter(module, op)
        elif isinstance(op, ops.WriteHandle):
            _read_before_computing(op)
    outside_wrappers(ops.Pad, _split_complex_pad)
    outside_wrappers(ops.Cast, _guard_cast)
    outside_wrappers(ops.Add | ops.Sub | ops.Mul | ops.Divide, _guard_second_constant)
    outside_wrappers(ops.BlockwiseShiftScale, _widen_scale)
    outside_wrappers(ops.Argmax, _guard_argmax)
    outside_wrappers(ops.ScatterNd, _flatten_scatter_indices)
    outside_wrappers(ops.ScatterNd | ops.ScatterAlongAxis, _guard_scatter)
    outside_wrappers(ops.Reduction, _fold_empty_reduction)
    rewrite(module, ops.Constant, lambda constant: _split_complex_constant(module, constant))
    eliminate_dead_code(module)


def _read_before_computing(write: ops.Op) -> None:
    """Apple's interpreter computes a state's new value in place, even before a read of it."""
    block, read = write.parent, producer(write.operands[2], ops.ReadHandle)
    start = read and producer(read.operands[1], ops.CreateToken)
    if block is None or read is None or start is None:
        return
    earlier = ops_of(block)[: block.get_operation_index(read)]
    if any(not isinstance(op, ops.CreateToken | ops.ReadHandle | ops.Constant) for op in earlier):
        for op in (read, start):
            block.detach_op(op)
            block.insert_op_before(op, ops_of(block)[0])


def _split_complex_pad(pad: ops.Op) -> Tensor | None:
    """Apple's interpreter crashes when it pads with a complex number."""
    x, padding, value = map(Tensor, pad.operands)
    if x.dtype not in dtypes.COMPLEX:
        return None
    parts = (
        emit(ops.Pad, part(x), padding, part(value), mode=pad.mode) for part in (b.real, b.imag)
    )
    return b.make_complex(*parts)


def _split_complex_constant(module: Module, constant: ops.Constant) -> Tensor | None:
    """Apple's interpreter aborts on a complex constant."""
    if spec_of(constant.result).dtype not in dtypes.COMPLEX:
        return None
    values = np.asarray(module.constant_value(constant.result))
    parts = [b.constant(part).value for part in (values.real, values.imag)]
    return current().insert(ops.CreateComplex.assemble(parts, [constant.result.type]))[0]


def _guard_cast(cast: ops.Op) -> Tensor | None:
    source, target = spec_of(cast.operands[0]).dtype, spec_of(cast.result).dtype
    is_to_short = target in dtypes.INTEGER and target.itemsize <= 2 and source in dtypes.REAL
    if is_to_short and not np.can_cast(source, target):
        return wrapped(cast, _wrap_around)
    return wrapped(cast, _behind_a_barrier) if _follows_a_lossy_cast(cast) else None


def _wrap_around(cast: ops.Op) -> Tensor:
    """Apple's interpreter saturates a cast to a small integer, but PyTorch wraps around."""
    x, target = _barrier(Tensor(cast.operands[0])), Tensor(cast.result).dtype
    wide = x if x.dtype in (dtypes.int32, dtypes.int64) else x.astype(dtypes.int32)
    low_bits, lowest = 2 ** (8 * target.itemsize) - 1, int(dtypes.lowest(target))
    masked: Tensor = ((wide - lowest) & low_bits) + lowest if lowest else wide & low_bits
    return masked.astype(target)


def _follows_a_lossy_cast(second: ops.Op) -> bool:
    """Apple's optimiser drops the first of two casts, even if that cast is lossy."""
    first = behind_views(second.operands[0]).owner
    if not isinstance(first, ops.Cast):
        return False
    source, middle = spec_of(first.operands[0]).dtype, spec_of(first.result).dtype
    is_index = {source, middle} <= {dtypes.int32, dtypes.uint32}
    is_rounding = {source, middle} <= dtypes.FLOAT
    are_real = {source, middle} <= dtypes.REAL
    return are_real and not (is_index or is_rounding or np.can_cast(source, middle))


def _guard_second_constant(second: ops.Op) -> Tensor | None:
    """Apple's optimiser merges the constants in `(x + a) - a` and in `x * a / a`.

    This matters only if the second op undoes the first, which may have rounded or overflowed.
    """
    outer = _constant_step(second.result)
    inner = outer and _constant_step(outer[0])
    if not (outer and inner) or outer[1] != inner[1]:
        return None
    first, then = inner[2], outer[2]
    undoes = first * then < 0 and abs(first) >= 1 and abs(first + then) < abs(first) / 2
    return wrapped(second, _behind_a_barrier) if undoes else None


def _constant_step(value: SSAValue) -> tuple[SSAValue, str, float] | None:
    """If `value` is `x` combined with a number: `x`, and the change to its "sum" or "exponent"."""
    if added := plus_number(value):
        return added[0], "sum", added[1]
    if (pair := operands(value, ops.Sub)) and (subtracted := number(pair[1])):
        return pair[0], "sum", -subtracted
    factors = [(x, number(c), 1) for x, c in both_orders(value, ops.Mul)]
    factors += [(x, number(c), -1) for x, c in both_orders(value, ops.Divide)[:1]]
    steps = ((x, "exponent", sign * math.log2(abs(c))) for x, c, sign in factors if c)
    return next(steps, None)


def _behind_a_barrier(op: ops.Op) -> Tensor:
    """Pass each operand through an identity op, so that Apple's optimiser cannot merge the op."""
    with rewriting(current().module, op):
        op.operands = [_barrier(Tensor(x)).value for x in op.operands]
    return Tensor(op.result)


def _barrier(x: Tensor) -> Tensor:
    return b.maximum(x, dtypes.lowest(x.dtype))


def _fold_empty_reduction(reduction: ops.Op) -> Tensor | None:
    """Apple's interpreter leaves the result of an empty reduction uninitialised."""
    shape, dtype = spec_of(reduction.operands[0])
    if 0 not in shape or None in shape:
        return None
    nothing = np.empty([size or 0 for size in shape], dtype)
    return b.constant(evaluate(reduction, [nothing, np.array(setting(reduction, "axes"))]))


def _widen_scale(op: ops.Op) -> Tensor | None:
    """Apple's interpreter returns garbage for a half-precision scale with a float32 result."""
    data, scale, *offsets = map(Tensor, op.operands)
    if scale.dtype not in dtypes.HALF or offsets[1].dtype != dtypes.float32:
        return None
    return emit(ops.BlockwiseShiftScale, data, b.widen(scale), *offsets)


def _guard_argmax(argmax: ops.Op) -> Tensor | None:
    is_on_floats = spec_of(argmax.operands[0]).dtype in dtypes.FLOAT
    return wrapped(argmax, _argmax_with_nan) if is_on_floats else None


def _argmax_with_nan(argmax: ops.Op) -> Tensor:
    """Apple's interpreter skips NaN in argmax, but PyTorch returns the first NaN."""
    x, axis = Tensor(argmax.operands[0]), setting(argmax, "axis")
    nan = b.isnan(x)
    first_nan = emit(ops.Argmax, nan.astype(x.dtype), axis)
    return b.where(b.any(nan, axis, keepdims=True), first_nan, Tensor(argmax.result))


def _flatten_scatter_indices(scatter: ops.Op) -> Tensor | None:
    """Apple's interpreter can crash on scatter indices that have more than two axes."""
    x, indices, updates = map(Tensor, scatter.operands)
    if indices.ndim <= 2:
        return None
    listed = (b.flatten(operand, 0, indices.ndim - 1) for operand in (indices, updates))
    return emit(ops.ScatterNd, x, *listed)


def _guard_scatter(scatter: ops.Op) -> Tensor | None:
    x, indices = map(Tensor, scatter.operands[:2])
    if indices.spec.size == 0:
        return x
    may_be_empty = indices.spec.size is None and _is_sized_by_data(indices.value)
    return wrapped(scatter, _scatter_unless_empty) if may_be_empty else None


def _scatter_unless_empty(scatter: ops.Op) -> Tensor:
    """Apple's interpreter crashes on an empty scatter, such as one from an all-false mask."""
    x, indices = map(Tensor, scatter.operands[:2])
    count = b.as_index(b.product(b.sizes(indices)))
    return b.cond(count > 0, lambda: current().insert(scatter.clone()), lambda: [x])[0]


def _is_sized_by_data(value: SSAValue) -> bool:
    pending, seen = [value], {value}
    while pending:
        op = pending.pop().owner
        if isinstance(op, ops.NonZero):
            return True
        if isinstance(op, ops.Op):
            pending += (unseen := set(op.operands) - seen)
            seen |= unseen
    return False


def _has_counter(loop: ops.While) -> bool:
    readers = (use.operation for use in loop.blocks[0].args[0].uses)
    limits = (ops.literal_of(op.operands[1]) for op in readers if isinstance(op, ops.Greater))
    return any(limit is not None and limit.tolist() == _COUNTER_MARK for limit in limits)


def _add_loop_counter(module: Module, loop: ops.While) -> None:
    """Apple's interpreter overwrites a loop's carried values one by one, so it can destroy an old
    value whose memory a new one still uses.

    The fix is an extra first carried value, computed from all the new values and then all the old.
    That keeps the old ones alive until every new one exists. The test reads it so that it is not
    optimised away.
    """
    test, body = loop.blocks
    with rewriting(module, loop):
        start = b.as_index(0).value
    for block in (test, body):
        block.insert_arg(start.type, 0)
    condition, end = ops_of(test)[-1], ops_of(body)[-1]
    with rewriting(module, condition):
        flag, *carried = condition.operands
        continues = Tensor(flag) & (Tensor(test.args[0]) > _COUNTER_MARK)
        condition.operands = [continues.value, test.args[0], *carried]
    with rewriting(module, end):
        new = [
            _copy_if_aliased(value, body, position + 1)
            for position, value in enumerate(end.operands)
        ]
        zero = b.minimum(_count_unequal(new, b.as_index(0)), 0)
        end.operands = [_count_unequal(body.args[1:], zero).value, *new]
    with rewriting(module, loop):
        regions = [loop.detach_region(0), loop.detach_region(0)]
        types = [start.type, *loop.result_types]
        longer = current().insert(
            ops.While.assemble([start, *loop.operands], types, regions=regions)
        )
        # Replace empty results with constants: Apple's interpreter cannot load a loop that
        # has nothing to compute.
        results = [b.full_like(x, 0) if x.spec.size == 0 else x for x in longer[1:]]
    replace(loop, [x.value for x in results])


def _count_unequal(values: Sequence[SSAValue], number: Tensor) -> Tensor:
    flags = [b.any(x != number.astype(x.dtype)).astype(dtypes.int32) for x in map(Tensor, values)]
    return sum(flags[1:], flags[0])


def _copy_if_aliased(new: SSAValue, body: Block, position: int) -> SSAValue:
    """Copy a new carried value if it is a different old value, or a view of an old one."""
    source = behind_views(new)
    if source.owner is not body or new is body.args[position]:
        return new
    x = Tensor(new)
    return b.where(Tensor(body.args[0]) > -1, x, b.full_like(x, 0)).value
