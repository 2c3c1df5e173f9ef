"""Clamp a mask's sentinel, such as -1e9, to the range of half precision.

This is safe only if the sentinel is used for nothing but hiding scores from a softmax, and is never
combined with a different out-of-range constant on the way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from xdsl.ir import Block, SSAValue

from corelane.compression.ranges import fits
from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import resource, rewriting
from corelane.ir.dtypes import Array, DType
from corelane.ir.module import Module, walk
from corelane.ir.types import has_dtype, spec_of
from corelane.metrics.signal_to_noise import HIGHEST_SENTINEL
from corelane.passes.patterns import number, operands
from corelane.passes.rewrite import behind_views

FP16_HIDDEN = -40_000.0
_REPLACEMENTS = {dtypes.float16: FP16_HIDDEN, dtypes.bfloat16: -2e38}
"""Low enough to hide a score, and high enough that adding a score does not overflow."""


def is_attention_mask(op: ops.Op, index: int) -> bool:
    """Whether operand `index` of `op` is the mask of an attention composite."""
    is_attention = op.definition is b.scaled_dot_product_attention
    return bool(is_attention and op.composite and op.composite.input_names[index] == "attn_mask")


def clamp_masks(
    module: Module, block: Block, half: DType, is_kept: Callable[[ops.Op], bool]
) -> None:
    """Clamp sentinels in place. Those that reach the same op are clamped together or not at all."""
    arrays = {op.result: module.constant_value(op.result) for op in walk(block) if _is_float(op)}
    flows = [
        _Flow.of(cast(ops.Op, use.operation), use.index, values, half)
        for constant, values in arrays.items()
        if values is not None and not fits(values, half)
        for use in list(constant.uses)
    ]
    masks = [flow for flow in flows if flow.is_mask and not is_kept(flow.start[0])]
    while conflicting := [
        flow
        for flow in masks
        if any(flow.conflicts(other, other in masks) for other in flows if other is not flow)
    ]:
        masks = [flow for flow in masks if flow not in conflicting]

    absorbing = {arrival for flow in masks if flow.may_hide_a_row for arrival in flow.arrivals}
    for flow in masks:
        op, index = flow.start
        with rewriting(module, op):
            op.operands[index] = _clamped(op.operands[index], flow.values, half).value
    for op in walk(block) if half == dtypes.float16 else ():
        for index in range(len(op.operands)):
            if (op, index) in absorbing:
                _absorb_scores(module, op, index)


@dataclass(eq=False)
class _Flow:
    """The ops reached from one use of a constant that does not fit in half precision."""

    start: tuple[ops.Op, int]
    values: Array
    arrivals: set[tuple[ops.Op, int]]
    """Each op that it reaches, with the position of the operand."""

    is_mask: bool

    @classmethod
    def of(cls, op: ops.Op, index: int, values: Array, half: DType) -> Self:
        is_sentinel = np.isfinite(values) & (values <= HIGHEST_SENTINEL)
        has_one = np.unique(values[is_sentinel]).size == 1 and fits(values[~is_sentinel], half)
        flow, pending = cls((op, index), values, set(), has_one), [(op, index)]
        while pending:
            if (arrival := pending.pop()) not in flow.arrivals:
                flow.arrivals.add(arrival)
                if _propagates_mask(*arrival):
                    pending += [
                        (cast(ops.Op, u.operation), u.index) for u in arrival[0].result.uses
                    ]
                elif not (isinstance(arrival[0], ops.Softmax) or is_attention_mask(*arrival)):
                    flow.is_mask = False
        flow.is_mask &= not flow.conflicts(flow, True)
        return flow

    def conflicts(self, other: "_Flow", other_is_mask: bool) -> bool:
        """Whether the two flows are added, which could overflow, or clamping could reorder them."""
        are_alike = other_is_mask and other.sentinel == self.sentinel
        for op, index in self.arrivals:
            if isinstance(op, ops.Add) and (op, 1 - index) in other.arrivals:
                return True
            if not are_alike and any((op, i) in other.arrivals for i in range(len(op.operands))):
                return True
        return False

    @property
    def sentinel(self) -> float:
        return float(self.values[np.isfinite(self.values)].min())

    @property
    def may_hide_a_row(self) -> bool:
        """False only if the mask is applied directly and has a visible element in every row."""
        is_applied = all(
            isinstance(op, ops.Add | ops.Softmax | ops.Invoke) for op, _ in self.arrivals
        )
        return not (is_applied and np.atleast_1d(self.values > HIGHEST_SENTINEL).any(-1).all())


def _is_float(op: ops.Op) -> bool:
    return isinstance(op, ops.Constant) and has_dtype(op.result, dtypes.float32)


def _propagates_mask(op: ops.Op, index: int) -> bool:
    if isinstance(op, ops.Mul):
        return _is_indicator(op.operands[1 - index])
    moves = (op.is_view or op.only_moves) and has_dtype(op.result, dtypes.float32)
    return moves or isinstance(op, ops.Add)


def _is_indicator(value: SSAValue) -> bool:
    """Whether `value` is booleans cast to float, or `1 - mask` for a bool or integer mask."""
    difference = operands(value := behind_views(value), ops.Sub)
    is_inverted = bool(difference) and number(difference[0]) == 1
    cast_from = operands(behind_views(difference[1]) if is_inverted else value, ops.Cast)
    allowed = dtypes.BOOL | dtypes.INTEGER if is_inverted else dtypes.BOOL
    return bool(cast_from) and spec_of(cast_from[0]).dtype in allowed


def _clamped(constant: SSAValue, values: Array, half: DType) -> Tensor:
    clamped = np.where(np.isfinite(values), np.maximum(values, _REPLACEMENTS[half]), values)
    name = cast(ops.Constant, constant.owner).resource
    return b.constant(clamped) if name is None else resource(clamped, name, learned=False)


def _absorb_scores(module: Module, op: ops.Op, index: int) -> None:
    """Zero the hidden scores. Adding the old sentinel rounded them away, so a fully hidden row had
    uniform weights, and it must keep them.
    """
    if not (isinstance(op, ops.Add) or is_attention_mask(op, index)):
        return
    with rewriting(module, op):
        visible, position = (
            Tensor(op.operands[index]) > FP16_HIDDEN / 2,
            1 - index,
        )
        if not isinstance(op, ops.Add):  # Zeroing a row's query zeroes all its scores.
            visible, position = b.any(b.with_rank(visible, 1), -1, keepdims=True), 0
        op.operands[position] = (
            Tensor(op.operands[position]) * visible.astype(dtypes.float32)
        ).value
