"""Forms that Apple's interpreter gets right, in place of equal ones that it gets wrong.

tests/apple/test_workarounds.py has the smallest program that shows each fault.
"""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Block, SSAValue

from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import current, emit, rewriting
from corelane.ir.module import Module, ops_of
from corelane.ir.types import spec_of
from corelane.passes.dead_code import eliminate_dead_code
from corelane.passes.rewrite import behind_views, replace, rewrite, setting
from corelane.units.interpreter.kernels import evaluate


def avoid_known_faults(module: Module) -> None:
    rewrite(module, ops.Pad, _pad_each_part)
    rewrite(module, ops.Cast, _wrap_explicitly)
    rewrite(module, ops.Cast, _keep_both_casts)
    rewrite(module, ops.BlockwiseShiftScale, _scale_as_wide_as_the_result)
    rewrite(module, ops.Argmax, _let_nan_win)
    rewrite(module, ops.ScatterNd, _scatter_a_list)
    rewrite(module, ops.ScatterNd | ops.ScatterAlongAxis, _scatter_only_something)
    for op in module.walk():
        if isinstance(op, ops.While) and len(op.operands) > 1:
            _keep_carried_values_apart(module, op)
    rewrite(module, ops.Reduction, _reduce_nothing)
    rewrite(module, ops.Constant, lambda constant: _join_parts(module, constant))
    eliminate_dead_code(module)


def _pad_each_part(pad: ops.Op) -> Tensor | None:
    """It dies of padding with a complex number."""
    x, padding, value = map(Tensor, pad.operands)
    if x.dtype not in dtypes.COMPLEX:
        return None
    parts = (
        emit(ops.Pad, part(x), padding, part(value), mode=pad.mode) for part in (b.real, b.imag)
    )
    return b.make_complex(*parts)


def _join_parts(module: Module, constant: ops.Constant) -> Tensor | None:
    """It aborts on a complex constant."""
    if spec_of(constant.result).dtype not in dtypes.COMPLEX:
        return None
    values = np.asarray(module.constant_value(constant.result))
    parts = [b.constant(part).value for part in (values.real, values.imag)]
    return current().insert(ops.CreateComplex.assemble(parts, [constant.result.type]))[0]


def _wrap_explicitly(cast: ops.Op) -> Tensor | None:
    """It saturates a cast to a small integer, where PyTorch wraps. The dialect does not say."""
    x, target = Tensor(cast.operands[0]), Tensor(cast.result).dtype
    if target not in dtypes.INTEGER or target.itemsize > 2 or x.dtype not in dtypes.REAL:
        return None
    if np.can_cast(x.dtype, target):
        return None
    wide = x if x.dtype in (dtypes.int32, dtypes.int64) else x.astype(dtypes.int32)
    low_bits, lowest = 2 ** (8 * target.itemsize) - 1, int(dtypes.lowest(target))
    wrapped: Tensor = ((wide - lowest) & low_bits) + lowest if lowest else wide & low_bits
    return wrapped.astype(target)


def _keep_both_casts(second: ops.Op) -> Tensor | None:
    """Its optimiser drops the first of two casts, even one that loses something."""
    first = behind_views(second.operands[0]).owner
    if not isinstance(first, ops.Cast):
        return None
    source, x = Tensor(first.operands[0]).dtype, Tensor(second.operands[0])
    is_index = {source, x.dtype} <= {dtypes.int32, dtypes.uint32}
    is_rounding = {source, x.dtype} <= dtypes.FLOAT
    if is_index or is_rounding or x.dtype not in dtypes.REAL or source not in dtypes.REAL:
        return None
    if np.can_cast(source, x.dtype):
        return None
    result = Tensor(second.result)
    return emit(ops.Cast, b.maximum(x, dtypes.lowest(x.dtype)), dtype=result.dtype)


def _reduce_nothing(reduction: ops.Op) -> Tensor | None:
    """It leaves the result of reducing no elements uninitialised."""
    shape, dtype = spec_of(reduction.operands[0])
    if 0 not in shape or None in shape:
        return None
    nothing = np.empty([size or 0 for size in shape], dtype)
    return b.constant(evaluate(reduction, [nothing, np.array(setting(reduction, "axes"))]))


def _scale_as_wide_as_the_result(op: ops.Op) -> Tensor | None:
    """It gives garbage for a half-precision scale and a float32 result."""
    data, scale, *offsets = map(Tensor, op.operands)
    if scale.dtype not in dtypes.HALF or offsets[1].dtype != dtypes.float32:
        return None
    return emit(ops.BlockwiseShiftScale, data, b.widen(scale), *offsets)


def _let_nan_win(argmax: ops.Op) -> Tensor | None:
    """It skips NaN. The dialect does not say."""
    x, axis = Tensor(argmax.operands[0]), setting(argmax, "axis")
    if x.dtype not in dtypes.FLOAT:
        return None
    nan = b.isnan(x)
    first_nan, largest = (emit(ops.Argmax, keys, axis) for keys in (nan.astype(x.dtype), x))
    return b.where(b.any(nan, axis, keepdims=True), first_nan, largest)


def _scatter_a_list(scatter: ops.Op) -> Tensor | None:
    """It can die of indices that have more than two axes."""
    x, indices, updates = map(Tensor, scatter.operands)
    if indices.ndim <= 2:
        return None
    listed = (b.flatten(operand, 0, indices.ndim - 1) for operand in (indices, updates))
    return emit(ops.ScatterNd, x, *listed)


def _scatter_only_something(scatter: ops.Op) -> Tensor | None:
    """It dies of an empty scatter, as a mask that selects nothing makes."""
    x, indices = map(Tensor, scatter.operands[:2])
    if indices.spec.size == 0:
        return x
    if indices.spec.size is not None or not _is_sized_by_data(indices.value):
        return None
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


def _keep_carried_values_apart(module: Module, loop: ops.While) -> None:
    """It stores a loop's new values one by one, over old ones whose memory they may be using.

    So the loop gets a count to carry first, made from all the new values and then all the old,
    whose memory so stays taken until every new one exists. The test reads it, to keep it.
    """
    test, body = loop.blocks
    with rewriting(module, loop):
        start = b.as_index(0).value
    for block in (test, body):
        block.insert_arg(start.type, 0)
    condition, end = ops_of(test)[-1], ops_of(body)[-1]
    with rewriting(module, condition):
        flag, *passed_on = condition.operands
        go_on = Tensor(flag) & (Tensor(test.args[0]) > -1)
        condition.operands = [go_on.value, test.args[0], *passed_on]
    with rewriting(module, end):
        new = [
            _own_memory(value, body, position + 1) for position, value in enumerate(end.operands)
        ]
        zero = b.minimum(_count_unequal(new, b.as_index(0)), 0)
        end.operands = [_count_unequal(body.args[1:], zero).value, *new]
    with rewriting(module, loop):
        regions = [loop.detach_region(0), loop.detach_region(0)]
        types = [start.type, *loop.result_types]
        longer = current().insert(
            ops.While.assemble([start, *loop.operands], types, regions=regions)
        )
        # Where it has nothing to compute, it cannot even load the loop.
        results = [b.full_like(x, 0) if x.spec.size == 0 else x for x in longer[1:]]
    replace(loop, [x.value for x in results])


def _count_unequal(values: Sequence[SSAValue], number: Tensor) -> Tensor:
    flags = [b.any(x != number.astype(x.dtype)).astype(dtypes.int32) for x in map(Tensor, values)]
    return sum(flags[1:], flags[0])


def _own_memory(new: SSAValue, body: Block, position: int) -> SSAValue:
    """A new value that is another old one, or a view of it, as a copy."""
    source = behind_views(new)
    if source.owner is not body or new is body.args[position]:
        return new
    x = Tensor(new)
    return b.where(Tensor(body.args[0]) > -1, x, b.full_like(x, 0)).value
